import os

from bashward.backends.bubblewrap.user_installs import copy_shims


def test_a_shim_that_the_host_removes_during_the_copy_is_left_out(tmp_path, monkeypatch):
    (shims := tmp_path / "shims").mkdir()
    for name in ("python", "in-the-making"):
        (shims / name).write_text(f"#!/bin/sh\necho {name}\n")

    def open_after_a_rehash(path, *arguments, real=os.open, **options):
        (shims / "in-the-making").unlink(missing_ok=True)
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", open_after_a_rehash)
    copy_shims(shims, tmp_path / "copy", None)
    assert os.listdir(tmp_path / "copy") == ["python"]
