"""How people spell yes, no and nothing in a table."""

import re

TRUE_WORDS = ("1", "true", "yes")
FALSE_WORDS = ("0", "false", "no")
MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", "?", "\\n")
# The other texts that pandas reads as missing, in this case only. They hold for features, and not for roles.
PANDAS_MISSING = ("None", "#NA", "#N/A N/A", "-nan", "-NaN", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN")
ROW_NUMBERS = ("", "Unnamed: 0", "__index_level_0__")  # the names under which pandas saves them

SECONDS_PER_UNIT = {"milliseconds": 0.001, "seconds": 1, "hours": 3600, "days": 86400}  # for data.time_format

# Patterns in the syntax that Python, Arrow and Java share.
_SPACE = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"  # they differ on \s
PADDING = f"^{_SPACE}+|{_SPACE}+$"
WHOLE_NUMBER = r"^(-?\d+)\.0+$"  # as a column of integers is saved once it has a gap


def normal_text(text: str) -> str:
    return re.sub(WHOLE_NUMBER, r"\1", re.sub(PADDING, "", text))


def normal_word(text: str) -> str:
    return normal_text(text).lower()


def undeclared_label(column: str, shown_value: str) -> str:
    return (
        f"Label column {column!r} holds {shown_value}, which is not declared. List each of its values in "
        "data.positive (fraud), data.negative (genuine) or data.unknown."
    )
