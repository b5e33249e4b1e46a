import subprocess
import sys
from functools import partial
from itertools import permutations

import pytest
import torch

from benchmarks.triplet_loss import loss_and_gradient, our_loss, peer_loss
from fraud_models.learners.networks.objectives.metric_learning import triplet_loss


def brute_force(embeddings, label, margin=0.2):
    distance = (embeddings[:, None] - embeddings).square().sum(2)
    triplets = [t for t in permutations(range(len(label)), 3) if label[t[0]] == label[t[1]] != label[t[2]]]
    a, p, n = torch.tensor(triplets, dtype=torch.int64).reshape(-1, 3).T
    losses = (distance[a, p] - distance[a, n] + margin).relu()
    return losses.sum() / (losses > 0).sum().clamp(min=1)


def random_batch(n_rows, n_frauds, dtype=torch.float32):
    torch.manual_seed(n_rows + n_frauds)
    return torch.randn(n_rows, 4, dtype=dtype), (torch.randperm(n_rows) < n_frauds).float()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("n_rows", "n_frauds"), [(20, 10), (20, 2), (20, 1), (8, 0), (8, 8), (2, 1), (1, 0)])
def test_loss_and_gradient_equal_brute_force(n_rows, n_frauds, dtype):
    batch = random_batch(n_rows, n_frauds, dtype)
    torch.testing.assert_close(
        loss_and_gradient(triplet_loss, *batch), loss_and_gradient(brute_force, *batch)
    )


@pytest.mark.parametrize(("n_rows", "n_frauds"), [(64, 32), (400, 5), (30, 1), (30, 0)])
@pytest.mark.parametrize("duplicates", [False, True])
def test_loss_and_gradient_equal_pytorch_metric_learning(n_rows, n_frauds, duplicates):
    embeddings, label = random_batch(n_rows, n_frauds)
    if duplicates:
        embeddings = embeddings[torch.randint(5, (n_rows,))]
    ours, peer = (loss_and_gradient(loss, embeddings, label) for loss in (our_loss, peer_loss))
    torch.testing.assert_close(ours, peer)


@pytest.mark.parametrize("margin", [0.0, 1.0])
def test_a_triplet_exactly_on_the_margin_is_easy(margin):
    embeddings, label = random_batch(20, 8)
    embeddings = embeddings.round()  # whole distances, so ties are exact and common
    ours, expected = (
        loss_and_gradient(partial(loss, margin=margin), embeddings, label)
        for loss in (triplet_loss, brute_force)
    )
    torch.testing.assert_close(ours, expected)


def test_separated_classes_give_a_zero_with_a_gradient():
    label = torch.tensor([0.0, 0.0, 1.0, 1.0])
    loss, gradient = loss_and_gradient(triplet_loss, torch.eye(2)[label.long()], label)
    assert loss == 0
    assert not gradient.any()


def test_unknown_rows_join_no_triplet():
    embeddings, label = random_batch(20, 8)
    label[15:] = torch.nan
    torch.testing.assert_close(triplet_loss(embeddings, label), triplet_loss(embeddings[:15], label[:15]))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_batch_of_4096_takes_under_2_gb():
    # Unlike ru_maxrss, VmHWM does not start from the parent's size.
    script = """
import torch
from fraud_models.learners.networks.objectives.metric_learning import triplet_loss
torch.set_num_threads(1)
embeddings = torch.nn.functional.normalize(torch.randn(4096, 384)).requires_grad_()
triplet_loss(embeddings, torch.arange(4096.0) % 2).backward()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert int(result.stdout) * 1024 < 2e9
