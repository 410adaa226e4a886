import pytest

from slicecheck_scan import manifest, manifest_trace
from slicecheck_scan.errors import ScanError


@pytest.mark.parametrize("name", manifest.built_in_names())
def test_a_built_in_manifest_has_entries_and_the_guests_registers(name):
    loaded = manifest.load(name)
    assert loaded.entries
    assert "kvm_vcpu.arch.regs" in loaded.fields


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# by hand\r\n\r\n  first  # why\r\nsecond.isra.0\r\nfirst",
        "# tracer: function\n# entries-in-buffer/entries-written: 2/2   #P:4\n"
        "  CPU 0/KVM-77 [002] d..1. 12.000001: first <-outer\n"
        "  CPU 0/KVM-77 [002] d..1. 12.000002: kvm_exit: vcpu 0 reason hlt\n"
        "  <idle>-0 [002] 12.000003: second.isra.0 <-first\n",
        "cpus=4\n  sh-1 [000] 12.000001: function:   first\n"
        "  sh-1 [000] 12.000002: function:   second.isra.0\n",
        " 2)               |  first [kvm]() {\n ------------------\n"
        " 2)  sh-1  =>  <idle>-0\n ------------------\n"
        " 2)   ==========> |\n 2) + 10.50 us   |    second.isra.0();\n 2) ! 110.2 us    |  } /* first */\n",
        "first\nsecond.isra.0 [kvm]\n",
        "  Function  Hit  Time  Avg  s^2\n  --------  ---  ----  ---  ---\n"
        "  first  12  3.5 us  0.3 us  0.1 us\n  second.isra.0  1  3.5 us  0.3 us  0.1 us\n",
    ],
    ids=["names", "function", "trace-cmd", "function_graph", "filter", "trace_stat"],
)
def test_each_form_of_list(tmp_path, text):
    (tmp_path / "list").write_text(text, encoding="utf-8")
    listed = manifest_trace.read(tmp_path / "list")
    assert (listed.names, listed.incomplete) == (["first", "second.isra.0"], None)


def test_an_overrun_buffer_is_noticed(tmp_path):
    (tmp_path / "list").write_text("# entries-in-buffer/entries-written: 2/25   #P:4\nfirst\n")
    assert manifest_trace.read(tmp_path / "list").incomplete


def test_a_trace_of_ours_may_hold_any_name_and_say_that_it_is_incomplete(tmp_path):
    text = "# slicecheck trace, version 1\n# incomplete: it was cut\nSha(.{ 1, 2 }).round\t# monitor, on 3\n"
    (tmp_path / "list").write_text(text)
    assert manifest_trace.read(tmp_path / "list") == (["Sha(.{ 1, 2 }).round"], False, "it was cut")
    (tmp_path / "list").write_text(text.replace("version 1", "version 2"))
    with pytest.raises(ScanError, match="version 2"):
        manifest_trace.read(tmp_path / "list")


@pytest.mark.parametrize("text", ["", "# nothing\n", "first, second\n", "first\nfirst second\n"])
def test_an_empty_or_unclear_list_is_refused(tmp_path, text):
    (tmp_path / "list").write_text(text)
    with pytest.raises(ScanError):
        manifest_trace.read(tmp_path / "list")
