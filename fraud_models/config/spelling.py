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


def meanings(
    ones: tuple[str, ...], zeros: tuple[str, ...], missing: tuple[str, ...], if_missing: int | None
) -> dict[str, int | None]:
    """Each accepted word, normalised. Words that are listed take the place of the usual yes or no."""
    lists = [
        (missing, if_missing),
        (() if ones else TRUE_WORDS, 1),
        (() if zeros else FALSE_WORDS, 0),
        (ones, 1),
        (zeros, 0),
    ]
    return {normal_word(word): meaning for words, meaning in lists for word in words}


FLAG_VALUES = meanings((), (), MISSING_WORDS, 0)


def undeclared_flag(key: str, column: str, shown_value: str) -> str:
    return f"{key} column {column!r} holds {shown_value}. Use 1/0, true/false or yes/no."


def undeclared_decision(column: str, shown_value: str) -> str:
    return (
        f"data.blocked column {column!r} holds {shown_value}, which is not declared. List each of its values in "
        "data.blocked_values (the payment was stopped) or data.allowed_values."
    )


def unreadable_time(key: str, column: str, shown_value: str) -> str:
    return (
        f"{key} column {column!r} holds {shown_value}, which cannot be read as a time. Every row needs one. "
        'Unless times are ISO, set data.time_format to their pattern, such as "d/M/yyyy H:mm" or '
        f'"M/d/yyyy", or for numbers to one of: {", ".join(SECONDS_PER_UNIT)}.'
    )


def unusable_id(column: str) -> str:
    return f"data.id column {column!r} is empty or a fraction in some rows. Correct it, or remove data.id."


def duplicate_ids(column: str, how_many: str, example: object) -> str:
    return (
        f"data.id column {column!r} has {how_many} duplicate ids, such as {example!r}. If it names a "
        "customer or a card, make it data.entity. To keep every row as it is, set data.duplicate_ids: keep."
    )


def undeclared_label(column: str, shown_value: str) -> str:
    return (
        f"Label column {column!r} holds {shown_value}, which is not declared. List each of its values in "
        "data.positive (fraud), data.negative (genuine) or data.unknown."
    )
