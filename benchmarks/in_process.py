"""Training without Ray, whose start would cost more than many small runs do."""

from fraud_models.learners.plan import Plan
from fraud_models.learners.work import Boosting, Imputing, NetworkWork, Search


def train_here(plan: Plan) -> None:
    """Does a plan's work in this process, with the trainers that Ray's workers use."""
    import torch

    from fraud_models.learners.networks.trainer import NetworkTrainer
    from fraud_models.learners.soft_labels.targets import impute
    from fraud_models.learners.trees.search import SearchRun
    from fraud_models.learners.trees.trainer import TreeTrainer

    for imputing in plan.pending(Imputing):
        impute(plan.tables, imputing, n_threads=1)
    trees = TreeTrainer(plan.tables, n_threads=1)
    for search in plan.pending(Search):
        run = SearchRun(search, plan.tables)
        while trials := run.open_trials():
            for trial in trials:
                fit = trees.run_trial(search, trial)
                run.record(trial, fit.result)
    for work in plan.pending(Boosting):
        trees.fit(work)
    torch.set_num_threads(1)
    NetworkTrainer(plan.tables, torch.device("cpu")).train_all(plan.pending(NetworkWork))
