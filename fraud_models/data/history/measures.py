"""What is measured of each key's past, and how a payment's outcomes are written down."""

from fraud_models.data.features.clock import DAY, HOUR

HALF_LIVES = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY, "year": 365 * DAY}
COUNT = "payments with"

# Each measure's name, and what it needs besides the payments' times.
MEASURES = {
    **{f"{COUNT} {{key}} in about the last {span}": "" for span in HALF_LIVES},
    **{f"amount against the mean with {{key}} in about the last {span}": "amounts" for span in HALF_LIVES},
    **{f"known frauds with {{key}} in about the last {span}": "labels" for span in HALF_LIVES},
    **{f"fraud rate with {{key}} in about the last {span}": "labels" for span in HALF_LIVES},
    "days since the first payment with {key}": "",
    "days since the last payment with {key}": "",
    "days since the last known fraud with {key}": "labels",
    "last known label with {key}": "labels",
}
# Only these stay the same while traffic does. The others move with the log's length, or with each wave of fraud.
STEADY = [name for name, needs in MEASURES.items() if needs != "labels" and name.endswith(("hour", "day"))]

# An outcome is one integer, 4 * its time + its kind. Sorting them puts fraud last among those of one moment.
UNKNOWN, GENUINE, FRAUD, PRESUMED_GENUINE = range(4)

# Spark sorts by one integer: the leading bits of a key's hash, which are its bucket, and then so many of the time.
TIME_BITS = 54
