import os

import pytest
import torch

from baselines.errors import UserError
from baselines.runtime.devices import resolve_device
from baselines.runtime.files import atomic_path
from baselines.runtime.matmul import _onednn_applies, linear, matmul
from baselines.runtime.tensor_files import write_tensors


def test_fast_products_match_exact_ones(monkeypatch):
    monkeypatch.setattr("baselines.runtime.matmul._onednn_applies", _onednn_applies.__wrapped__)
    monkeypatch.setattr("baselines.runtime.matmul._is_amd", lambda: True)
    torch.manual_seed(0)
    x, weight, bias = torch.randn(3, 100, 200), torch.randn(300, 200), torch.randn(300)
    exact = (x.double() @ weight.double().T).float()
    for layout in (weight, weight.T.contiguous().T, weight.repeat(1, 2)[:, :200]):
        torch.testing.assert_close(linear(x, layout, bias), exact + bias, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(matmul(x[0].T.contiguous().T, weight.T), exact[0], atol=1e-4, rtol=1e-4)
    assert linear(x, weight.requires_grad_()).requires_grad


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as scratch:
        scratch.write_text("ne")
        raise KeyboardInterrupt
    assert [(own.name, own.read_text()) for own in tmp_path.iterdir()] == [("table.csv", "old")]


def test_cached_tensors_are_as_readable_as_the_umask_allows(tmp_path):
    before = os.umask(0o027)
    try:
        write_tensors(tmp_path / "states", {"a": torch.ones(1)})
    finally:
        os.umask(before)
    assert (tmp_path / "states").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("name", "message"), [("gpu", "unknown device"), ("cuda:99", "is not there")])
def test_absent_devices_are_refused(name, message):
    with pytest.raises(UserError, match=message):
        resolve_device(name)
