import os

import relight as package


def install(folder, name, files):
    """Write files as pip would, with their record."""
    record = "".join(f"{path},sha256=other,1\n" for path in files)
    details = {"METADATA": f"Name: {name}\nVersion: 1.9.1\n", "RECORD": record}
    for path, text in (files | {f"{name}-1.9.1.dist-info/{key}": text for key, text in details.items()}).items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)


def test_as_a_process(relight_process, tmp_path):
    result = relight_process("doctor", env=os.environ | {"RELIGHT_WINOGRAD": "0"})
    assert result.status == 0
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert "Winograd off: RELIGHT_WINOGRAD=0" in lines
    assert lines[-1].startswith("No fault found")

    (tmp_path / "site").mkdir()
    install(tmp_path / "site", "mxnet_cu112", {"mxnet/__init__.py": "import os; os.abort()"})
    result = relight_process("doctor", "--json", env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert result.status == 1
    (fault,) = result.json["faults"]
    assert fault.startswith("mxnet_cu112 1.9.1 is installed too")
    assert "pip uninstall mxnet_cu112" in fault


def test_the_report(relight):
    report = relight("doctor", "--json").json
    assert report["versions"]["Relight"].startswith(package.__version__)
    assert "cpu(0)" in report["devices"]
    assert report["faults"] == []


def test_files_that_another_package_overwrote_or_took_away(relight, tmp_path, monkeypatch):
    install(tmp_path, "relight", {"singa/changed.txt": "", "singa/removed.txt": ""})
    (tmp_path / "singa" / "removed.txt").unlink()
    monkeypatch.syspath_prepend(tmp_path)
    result = relight("doctor")
    assert result.status == 1
    assert "Fault: 2 files of `singa` went missing or changed" in result.out


def test_a_folder_that_hides_a_front_end(relight, monkeypatch):
    monkeypatch.setattr("singa.__spec__.origin", "/elsewhere/singa/__init__.py")
    assert "`import singa` finds /elsewhere/singa before Relight's" in relight("doctor").out
    assert "does not find Relight's" in relight("check", __file__).error
