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


def test_the_copy_has_links_folders_and_modes_and_no_pipe(tmp_path):
    (shims := tmp_path / "shims" / "inner").mkdir(parents=True)
    for name, text in (("a", "#!/bin/sh\n"), ("b", "#!/bin/sh\n"), ("data", "no script"), ("empty", "")):
        (shims / name).write_text(text)
        (shims / name).chmod(0o750)
    (shims / "link").symlink_to("../elsewhere")
    os.mkfifo(shims / "pipe")
    copy_shims(shims.parent, tmp_path / "copy", None)
    copy = tmp_path / "copy" / "inner"
    modes = {path.name: path.lstat().st_mode & 0o777 for path in copy.iterdir()}
    assert modes == {"a": 0o555, "b": 0o555, "data": 0o750, "empty": 0o750, "link": 0o777}
    assert (copy / "a").samefile(copy / "b")
    assert os.readlink(copy / "link") == "../elsewhere"
