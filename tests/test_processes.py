import pytest
import torch

from vcnac.runtime import processes


@pytest.mark.parametrize(("asked", "used"), [(None, "cuda:3"), ("cuda", "cuda:3"), ("cpu", "cpu")])
def test_a_process_under_torchrun_touches_only_its_own_gpu(asked, used, monkeypatch):
    def refuse(name):
        raise ValueError(name)

    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(processes, "usable_device", refuse)
    with pytest.raises(ValueError, match=f"^{used}$"), processes.process_group(asked):
        pass
