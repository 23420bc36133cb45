import pytest
import torch

from medunet_monai.devices import CPU, choose_device, has_fast_int8, has_native_bf16
from medunet_monai.errors import OptionError

BUILT_FOR = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "compute_120"]


@pytest.fixture
def card(monkeypatch):
    """Makes torch describe a machine with one card."""

    def describe(capability, built_for=BUILT_FOR):
        answers = {"is_available": True, "device_count": 1, "current_device": 0, "set_device": None}
        answers |= {"get_device_capability": capability, "get_arch_list": built_for, "get_device_name": "card"}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return describe


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (10, 3), (12, 0), (13, 0)])
def test_cuda_is_chosen_where_torch_has_kernels(card, capability):
    card(capability)
    assert choose_device() == choose_device("cuda") == torch.device("cuda:0")


@pytest.mark.parametrize("capability", [(6, 1), (7, 0), (11, 0)])
def test_a_card_without_kernels_is_passed_over_or_refused(card, capability, caplog):
    card(capability)
    assert choose_device() == CPU
    assert "no kernels" in caplog.text
    with pytest.raises(OptionError, match="no kernels"):
        choose_device("cuda")


def test_rocm_is_taken_at_its_word(card):
    card((9, 0), ["gfx90a"])
    assert choose_device().type == "cuda"


@pytest.mark.parametrize(("name", "message"), [("gpu", "must be auto"), ("cuda:7", "has 1 CUDA")])
def test_a_device_that_is_not_there_is_named(card, name, message):
    card((9, 0))
    with pytest.raises(OptionError, match=message):
        choose_device(name)


@pytest.mark.parametrize(("cap", "bf16", "int8"), [("", True, True), ("avx2", False, True), ("SSE41", False, False)])
def test_a_cap_on_the_instruction_set_counts(monkeypatch, cap, bf16, int8):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": True})
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert (has_native_bf16(CPU), has_fast_int8()) == (bf16, int8)
