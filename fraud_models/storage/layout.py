"""The names of what a work directory holds."""

RESULTS, REPORT, MODEL = "results.json", "report.html", "model"
STUDY, EXPLORATION = "study", "exploration"
ENCODERS = "encoders"  # the pre-trained ones, for other runs to start from
TABLES_FOLDER, STAGES = "tables", "stages"
REFIT, BACKTEST, DAILY, DRY_RUN = "refit", "backtest", "daily", "dry-run"  # each has tables of its own
SCRATCH = "scratch"  # inside a folder of tables, while they are built
CUTS = "time-budget.json"  # what a run has given up for it
LOGS = "logs"
SALT = "salt.json"  # of the hashes by which history knows its keys
LET_THROUGH_SALT = "let-through-salt.json"  # of the lots by which blocked payments are let through
REPORT_STAGE = "report-"  # how the name of a report's stage begins
CLEARED = (TABLES_FOLDER, STAGES, REFIT, BACKTEST, DAILY, DRY_RUN, LOGS)  # folders whose files may be deleted
