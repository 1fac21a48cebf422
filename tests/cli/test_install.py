"""`relight install`. The plans are made against a table of releases, and carried out by pip from a folder of wheels."""

import importlib.metadata
import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from relight._apps.cli import environment, requirements
from relight._apps.cli.install import planning
from relight._apps.cli.install.installers import InstallerError, Package
from relight._apps.cli.output import CommandError


def release(text, *needs, **details):
    return Package(*text.split(), tuple(map(Requirement, needs)), **details)


WHEELS = [  # The newest first.
    *(release(f"numpy {version}", is_compiled=True) for version in ("2.4", "1.26", "1.23.5")),
    *(release(f"{name} 4.11", "numpy", is_compiled=True) for name in environment.OPENCV),
    release("pandas 2.3", "numpy", "dates>=2", is_compiled=True),
    release("pandas 1.5", "numpy", is_compiled=True, needs_numpy_1=True),
    release("dates 2.0"),
    release("dates 1.0"),
    release("future 1.0"),
    release("vision 2.0", "torch==2.13", is_compiled=True),
    release("vision 1.0", "torch==2.0", is_compiled=True),
    release("app 1.0", "ocr"),
    release("ocr 1.2", "numpy>=1.14,<1.20", "mxnet>=1.5,<1.7", "cv<0.7"),
    release("cv 0.10", "mxnet"),
    release("cv 0.6", "opencv-python"),
    release("ts 0.16", "dates", 'mxnet~=1.7; extra == "mxnet"', 'numpy<1.24; extra == "mxnet"'),
]
SOURCES = [release("future 0.18")]


class Table:
    """Stands in for an installer."""

    def installed(self, name):
        return release("relight 0.1", 'dates; extra == "more"') if name == "relight" else None

    def fetch(self, wanted, may_build):
        for each in WHEELS + SOURCES * may_build:
            if each.name == wanted.name and each.version in wanted.versions:
                return each
        raise InstallerError("no such release")

    def resolve(self, wanted, compiled):
        wanted = [each for each in wanted if each.name != "torch"]
        wanted += [child for each in wanted for child in self.fetch(each, True).wants([]) if child.name != "torch"]
        for each in wanted:
            versions = ",".join(str(other.versions) for other in wanted if other.name == each.name)
            self.fetch(requirements.Wanted(each.name, SpecifierSet(versions)), True)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, encoding="utf-8"):
        Path("r.txt").write_text(text, encoding)
        (listing := requirements.Listing()).read(Path("r.txt"))
        return listing

    return run


@pytest.fixture
def plan(read, monkeypatch):
    own = {"numpy": SpecifierSet(">=1.23"), "torch": SpecifierSet(">=2.11")}
    monkeypatch.setattr(environment, "own_requirements", lambda: own)
    monkeypatch.setattr(environment, "installed_opencv", lambda: ["opencv-python-headless"])
    monkeypatch.setattr("ctypes.util.find_library", lambda _: "libGL.so.1")
    return lambda text: planning.Planner(Table(), lambda _: None).plan(read(text.replace(" ", "\n")))


def changes(plan):
    return {str(old): new and str(new) for old, new, _ in plan.changes}


def test_the_forms_of_a_requirements_file(read, monkeypatch):
    monkeypatch.setenv("HOST", "example.test")
    Path("sub/wheels").mkdir(parents=True)
    Path("sub/more.txt").write_text("-f wheels\n-c pins.txt\nOld_Name[b,a] == 1.0  # Why.\n")
    Path("sub/pins.txt").write_text("pinned<2")
    listing = read(
        "# A comment\n-r sub/more.txt\n--extra-index-url=https://${HOST}/simple\n"
        "hashed==2 \\\n  --hash=sha256:00\nold; python_version < '3'\n-e .[dev]\n"
        "git+https://example.test/a.git@v1#egg=named\nother @ https://example.test/o.zip\n"
        "https://example.test/mxnet_cu101-1.6.0-py3-none-any.whl ; python_version > '3'\n",
        "utf-16",
    )
    assert [each.words() for each in listing.wanted] == [
        ["old-name[a,b]==1.0"],
        ["hashed==2"],
        ["--editable", ".[dev]"],
        ["named @ git+https://example.test/a.git@v1#egg=named"],
        ["other @ https://example.test/o.zip"],
        ["mxnet-cu101 @ https://example.test/mxnet_cu101-1.6.0-py3-none-any.whl"],
    ]
    assert (listing.has_hashes, str(*listing.constraints), listing.wanted[1].line) == (True, "pinned<2", 4)
    assert listing.index_options == [
        "--find-links",
        str(Path("sub/wheels")),
        "--extra-index-url=https://example.test/simple",
    ]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a\nnumpy=1.2", "r.txt:2: 'numpy=1.2' is not"),
        ("-r r.txt", "includes itself"),
        ("-r no", "cannot read"),
        ("--odd", "--odd"),
    ],
)
def test_bad_files(read, text, says):
    with pytest.raises(CommandError, match=says):
        read(text)


def test_bad_commands(relight):
    Path("r.txt").write_text("a==1 --hash=sha256:00")
    assert "name some packages" in relight("install").error
    assert "write -r" in relight("install", "r.txt").error
    assert "--ignore-hashes" in relight("install", "-r", "r.txt").error


def test_which_names_are_flavours():
    flavours = "mxnet MXNet_cu112 mxnet-mkl mxnet-cu100mkl mxnet-native aws-mxnet-cu101 mxnet-tensorrt-cu92 singa"
    assert all(map(environment.is_original, flavours.split()))
    assert not any(map(environment.is_original, ["mxnet-model-server", "keras-mxnet", "mxboard", "singa-auto"]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mxnet-cu101==1.6 dataclasses==0.8", {"mxnet-cu101==1.6": None, "dataclasses==0.8": None}),
        ("numpy==1.16.* torch~=1.7", {"numpy==1.16.*": "numpy>=1.16", "torch~=1.7": "torch>=1.7"}),
        ("numpy<1.24 dates==1.0 future==0.18", {}),
        ("pandas==0.25", {"pandas==0.25": "pandas>=0.25"}),
        ("future==0.1", {"future==0.1": "future>=0.1"}),
        ("pandas==1.5", {"None": "numpy<2"}),
        ("vision==1.0", {"vision==1.0": "vision>=1.0"}),
        (
            "numpy==1.26 dates==1.0 future==1.0 pandas==0.25",
            {"pandas==0.25": "pandas>=0.25", "dates==1.0": "dates>=1.0"},
        ),
    ],
)
def test_only_what_cannot_be_met_is_changed(plan, text, expected):
    made = plan(text)
    assert changes(made) == expected
    assert {expected.get(each, each) for each in text.split()} - {None} <= set(map(str, made.resolved))
    assert not made.held


def test_the_requirements_of_requirements(plan):
    made = plan("cv app")
    assert list(map(str, made.held)) == ["cv==0.6", "app==1.0", "ocr==1.2"]
    assert changes(made) == {"numpy<1.20,>=1.14": "numpy>=1.14", "mxnet<1.7,>=1.5": None}
    assert {change.old.origin for change in made.changes} == {"ocr 1.2"}
    assert {each.name for each in made.resolved} == {"numpy", "torch", "opencv-python"}
    assert made.removed == ["opencv-python-headless"]


def test_extras_and_constraints(plan):
    assert not plan("ts").held
    assert {"dates", "relight"} & {each.name for each in plan("relight[more]").resolved} == {"dates"}
    Path("c.txt").write_text("dates==1.0\npandas==1.5")
    made = plan("ts[mxnet] -cc.txt")
    assert {"numpy<1.24", "dates==1.0"} < set(map(str, made.resolved))
    assert "pandas" not in {each.name for each in made.resolved}


def test_one_opencv_is_kept(plan, monkeypatch):
    assert changes(plan("opencv-python opencv-contrib-python-headless")) == dict.fromkeys(
        ["opencv-python", "opencv-contrib-python-headless"], "opencv-contrib-python"
    )
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr("ctypes.util.find_library", lambda _: None)
    made = plan("cv==0.6")
    assert (changes(made), made.removed) == ({"opencv-python": "opencv-python-headless"}, [])
    monkeypatch.setattr(environment, "installed_opencv", list)
    assert changes(plan("dates")) == {"None": "opencv-python-headless"}


def test_opencv_is_put_back_after_a_failure(plan, relight, monkeypatch):
    installer = mock.Mock(wraps=Table(), install=mock.Mock(side_effect=InstallerError("no room")))
    installer.uninstall, installer.install_alone = mock.Mock(), mock.Mock()
    monkeypatch.setattr("relight._apps.cli.install.Installer", lambda *_: installer)
    monkeypatch.setattr(environment, "version_of", lambda _: "4.8")
    assert "Would remove opencv-python-headless" in relight("install", "--dry-run", "opencv-python").out
    installer.uninstall.assert_not_called()
    assert "no room" in relight("install", "opencv-python").error
    assert list(map(str, *installer.install_alone.call_args.args)) == ["opencv-python-headless==4.8"]


def test_a_file_can_forbid_build_scripts(read):
    assert read("--only-binary :all:\ndates").index_options == ["--only-binary", ":all:"]


def test_what_no_release_meets_is_an_error(plan):
    with pytest.raises(CommandError, match=r"cannot get dates==99, which r\.txt asks for"):
        plan("dates==99")


@pytest.mark.parametrize(
    ("contents", "is_old"),
    [(b"numpy.core.multiarray _ARRAY_API", True), (b"numpy._core numpy.core _ARRAY_API", False), (b"", False)],
)
def test_an_extension_that_was_built_for_numpy_1(tmp_path, contents, is_old):
    with zipfile.ZipFile(write_wheel(tmp_path, "fast", "1.0", "numpy", files={"fast.so": contents})) as wheel:
        wheel.extractall(tmp_path / "site")
    (found,) = map(Package.of, importlib.metadata.distributions(path=[str(tmp_path / "site")]))
    assert (found.is_compiled, found.needs_numpy_1) == (True, is_old)


def write_wheel(folder, name, version, *needs, files=None):
    details, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-py3-none-any.whl"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {n}" for n in needs)]
    files = {
        **(files or {f"{name}.py": ""}),
        f"{details}/METADATA": "\n".join(lines),
        f"{details}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
        wheel.writestr(f"{details}/RECORD", "".join(f"{member},,\n" for member in [*files, f"{details}/RECORD"]))
    return path


def test_with_pip_in_an_environment_of_its_own(tmp_path):
    pytest.importorskip("pip")
    venv.create(tmp_path / "env")
    site = next((tmp_path / "env").rglob("site-packages"))
    (site / "outer.pth").write_text("\n".join(sys.path))
    write_wheel(tmp_path, "oldlib", "1.0", "mxnet-cu101<1.7", "numpy<1.20", "helper==0.1")
    write_wheel(tmp_path, "helper", "2.0")
    python = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    command = [python, "-m", "relight", "install", "--installer=pip", "--no-index", "-f", tmp_path, "--json", "oldlib"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert [(each["by"], each["old"], each["new"]) for each in json.loads(done.stdout)["changes"]] == [
        ("oldlib 1.0", "mxnet-cu101<1.7", None),
        ("oldlib 1.0", "numpy<1.20", "numpy"),
        ("oldlib 1.0", "helper==0.1", "helper>=0.1"),
    ]
    assert sorted(each.name for each in site.glob("*.dist-info")) == ["helper-2.0.dist-info", "oldlib-1.0.dist-info"]


def test_a_release_that_installs_but_cannot_be_imported(monkeypatch):
    (old,), (new,) = (requirements.parse(text, "") for text in ("six==1.13", "six<2"))
    monkeypatch.setattr(sys, "version_info", (3, 12))
    assert requirements.why_too_old(old) == "Python 3.12 and later need six>=1.16"
    assert not requirements.why_too_old(new)
