"""A step's key covers what the user's code really loaded and opened, though no manifest lists it."""

import os
import py_compile
import shutil
import subprocess
import sys

import onnx
import pytest
from projects import PACKAGE, model_bytes

from nets import small_cnn
from npumake.fleet.keys.dependencies import system_calls

needs_a_listener = pytest.mark.skipif(system_calls._MACHINE is None, reason="this kind of CPU never has a listener")

SCRIPT = """
import glob, os, shutil, subprocess, sys
import onnxruntime
import helper
try:
    import optional_tool
except ImportError:
    pass
import fake_library
onnxruntime.InferenceSession("native.onnx")
subprocess.run(["cat", "by_another_program.txt"], check=True)
os.path.exists("override.txt"), glob.glob("parts/*.txt")
with open("scratch.txt", "w") as scratch:
    scratch.write(str(os.getpid()))
open("scratch.txt").read()
shutil.copyfile(helper.MODEL, sys.argv[1])
"""


def write(project, files):
    for name, contents in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())


def install(site, version):
    for old in site.glob("*.dist-info"):
        shutil.rmtree(old)
    (info := site / f"fake_library-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: fake-library\nVersion: {version}\n")
    (info / "RECORD").write_text("fake_library.py,,\n")
    (site / "fake_library.py").write_text("")


@pytest.mark.slow
def test_a_script_depends_on_all_that_it_read_and_on_nothing_else(empty, tmp_path):
    install(site := tmp_path / "env/site-packages", "1.0")
    env = {"PYTHONPATH": os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])}
    files = {"export.py": SCRIPT, "helper.py": "MODEL = 'a.onnx'", "by_another_program.txt": "", "parts/1.txt": ""}
    files |= {"a.onnx": model_bytes(), "b.onnx": model_bytes(1), "native.onnx": model_bytes()}
    write(empty, files)
    empty.manifest(model={"script": "export.py"})
    empty.run("lock", env=env)
    package = empty.read()

    write(empty, {"b.onnx": model_bytes(2), "notes.txt": "", "scratch.txt": "", "parts/1.txt": "never read"})
    empty.folder = empty.folder.rename(tmp_path / "moved")
    assert empty.build("--locked", env=env) == {}

    write(empty, {"native.onnx": model_bytes(1), "by_another_program.txt": "x", "override.txt": "", "parts/2.txt": ""})
    write(empty, {"optional_tool.py": "", "a.onnx": model_bytes(3), "helper.py": "MODEL = 'b.onnx'"})
    install(site, "2.0")
    assert set(empty.run("status", env=env).splitlines()) >= {
        *(f"  file {name} changed" for name in ("a.onnx", "by_another_program.txt", "helper.py", "native.onnx")),
        *(f"  {name} has appeared" for name in ("optional_tool.py", "override.txt")),
        "  folder parts changed",
        "  library fake-library changed from 1.0 to 2.0",
    }
    assert "file helper.py changed" in empty.run("build", "--locked", env=env, status=1)
    assert "file helper.py changed" in empty.build(env=env)["import"]
    assert empty.read() != package and empty.build(env=env) == {}


@pytest.mark.slow
def test_one_script_in_two_folders_reads_each_folders_weights_and_a_remote_cache_serves_both(empty, tmp_path):
    write(empty, {"export.py": "import shutil, sys; shutil.copyfile('weights.onnx', sys.argv[1])"})
    for seed, name in enumerate("ab"):
        write(empty, {f"{name}/weights.onnx": model_bytes(seed)})
        empty.manifest(f"{name}/{name}", model={"script": "../export.py"})
    arguments = "a", "b", "--until", "import", "--remote-cache", tmp_path / "remote"
    empty.build(*arguments)
    assert empty.read("build/a/graph.onnx") != empty.read("build/b/graph.onnx")

    other = empty.clone("other")
    assert other.build(*arguments) == {} and other.published() == empty.published()


COPY = "import shutil, sys; shutil.copyfile('net.onnx', sys.argv[1])\n"


def scripted(project, code, files=()):
    write(project, {"export.py": COPY + code, "net.onnx": model_bytes(), **dict(files)})
    project.manifest(model={"script": "export.py"})


def changes(project):
    return set(project.stale("import").get("import", "").split("; ")) - {""}


@pytest.mark.slow
def test_a_script_depends_on_the_variables_that_it_reads_but_not_on_credentials_or_copies(empty, monkeypatch):
    code = "import os; os.getenv('SIZE'), 'TINY' in os.environ, os.getenv('MY_TOKEN'), {**os.environ}"
    scripted(empty, f"{code}, os.environ.get('OMP_NUM_THREADS'), os.environ.get('TMPDIR')")
    for name in ("SIZE", "MY_TOKEN", "ONLY_COPIED"):
        monkeypatch.setenv(name, "first")
    empty.build("--until", "import")
    assert changes(empty) == set()
    for name in ("SIZE", "TINY", "MY_TOKEN", "ONLY_COPIED"):
        monkeypatch.setenv(name, "second")
    assert changes(empty) == {"environment variable SIZE changed", "environment variable TINY changed"}


@pytest.mark.slow
def test_what_onnxruntime_reads_of_the_machine_is_in_no_key(empty):
    scripted(empty, "import onnxruntime; onnxruntime.InferenceSession('net.onnx')")
    empty.build("--until", "import")
    dependencies = [*map(str, empty.plan().steps[0].dependencies)]
    assert [name for name in dependencies if name.startswith(("file /", "file ~", "folder "))] == []
    assert "file net.onnx" in dependencies


@pytest.mark.slow
def test_a_file_that_a_script_makes_only_if_it_is_absent_counts_but_is_not_locked(empty):
    code = "import os, shutil, sys\nif not os.path.exists('kept.onnx'): shutil.copyfile('net.onnx', 'kept.onnx')\n"
    scripted(empty, f"{code}shutil.copyfile('kept.onnx', 'scratch.onnx'); shutil.copyfile('scratch.onnx', sys.argv[1])")
    empty.run("lock")
    write(empty, {"scratch.onnx": ""})
    assert changes(empty) == set()
    write(empty, {"kept.onnx": model_bytes(1)})
    assert changes(empty) == {"generated file kept.onnx changed"}
    (empty / "kept.onnx").unlink()
    empty.build("--locked")
    assert empty.has(PACKAGE)


def test_a_new_module_counts_where_it_hides_another_or_was_sought_by_name(empty):
    scripted(empty, "import importlib.util, yaml; importlib.util.find_spec('speedups')")
    empty.build("--until", "import")
    (empty / "yaml").mkdir()
    assert changes(empty) == set()
    write(empty, {"yaml.py": "", "speedups.py": ""})
    assert changes(empty) == {"yaml.py has appeared", "speedups.py has appeared"}


@pytest.mark.slow
@needs_a_listener
def test_a_python_without_the_hooks_and_an_installed_folders_native_files_are_covered(empty, tmp_path, monkeypatch):
    install(site := tmp_path / "env/site-packages", "1.0")
    info = "fake_library-1.0.dist-info"
    write(site, {f"{info}/direct_url.json": "{}", f"{info}/RECORD": "fake_library.py,,\nfake.onnx,,\n"})
    write(site, {"fake.onnx": model_bytes()})
    metric = f"""
import os, subprocess, sys, fake_library, onnxruntime
def score(outputs, files, labels):
    onnxruntime.InferenceSession("{site}/fake.onnx")
    subprocess.run([sys.executable, "-c", "import helper"], env={{**os.environ, "PYTHONPATH": "lib"}}, check=True)
    return 50.0
"""
    write(empty, {"metric.py": metric, "lib/helper.py": "", "net.onnx": model_bytes()})
    py_compile.compile(empty / "lib/helper.py")
    empty.manifest(evaluation={"metric": "metric.py:score"})
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    empty.build()
    assert empty.build() == {}
    write(empty, {"lib/helper.py": "# edited"})
    write(site, {"fake.onnx": model_bytes(1)})
    printed = empty.run("status")
    assert "file lib/helper.py changed" in printed and "fake.onnx changed" in printed


@pytest.mark.slow
def test_weights_count_in_hidden_folders_and_a_lock_holds_on_a_machine_with_other_ones(empty, tmp_path, monkeypatch):
    homes = [tmp_path / "home/first", tmp_path / "home/second"]
    files = [".keras/w.h5", ".keras/keras.json", "downloads/hub/config.json"]
    code = "import os; [open(os.path.expanduser(f'~/.keras/{name}')).read() for name in ('w.h5', 'keras.json')]\n"
    scripted(empty, f"{code}open(os.environ['HF_HOME'] + '/hub/config.json'), open('.git/HEAD')", {".git/HEAD": "1"})

    def move_to(home):
        write(home, dict.fromkeys(files, home.name))
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.setenv("HF_HOME", str(home / "downloads"))

    move_to(homes[0])
    empty.run("lock")
    write(homes[0], dict.fromkeys(files, "edited"))
    assert changes(empty) == {"file ~/.keras/w.h5 changed", "file ~/.cache/huggingface/hub/config.json changed"}

    move_to(homes[1])
    shutil.rmtree(homes[0])
    write(empty, {".git/HEAD": "2"})
    assert "import" in empty.build("--locked") and empty.has(PACKAGE)


def test_cached_bytecode_of_an_edited_helper_is_never_run(empty, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    script = "import helper, shutil, sys; shutil.copyfile(helper.MODEL, sys.argv[1])"
    write(empty, {"export.py": script, "helper.py": "MODEL = 'missing.onnx'", "present.onnx": model_bytes()})
    py_compile.compile(helper := empty / "helper.py")
    before = helper.stat()
    helper.write_text("MODEL = 'present.onnx'")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    empty.manifest(model={"script": "export.py"})
    assert "import" in empty.build("--until", "import")


@pytest.mark.slow
def test_a_metric_depends_on_its_modules_and_files_and_an_old_result_is_found_again(built):
    metric = "def score(outputs, files, labels):\n    import weights\n    return weights.read()"
    module = "import pathlib\ndef read():\n    return float(pathlib.Path(__file__).with_name('points').read_text())"
    write(built, {"scoring/metric.py": metric, "scoring/weights.py": module, "scoring/points": "50"})
    built.manifest(evaluation={"metric": "scoring/metric.py:score"})
    assert set(built.build()) == {"eval"} and built.stale() == {}

    write(built, {"scoring/points": "60"})
    assert built.build() == {"eval": "file scoring/points changed"}
    assert built.report["packages"][0]["figures"]["metric"]["float"] == 60
    write(built, {"scoring/points": "50"})
    assert built.stale() == {}
    write(built, {"scoring/weights.py": f"{module}\n", "scoring/points": "60"})
    assert built.stale() == {"eval": "file scoring/weights.py changed"}


@pytest.mark.slow
def test_a_plugins_helper_reaches_the_package_past_the_calibration_shards(empty):
    model = small_cnn()
    model.graph.node[0].input[0] = "scaled"
    model.graph.node.insert(0, onnx.helper.make_node("Scale", [model.graph.input[0].name], ["scaled"], domain="my"))
    model.opset_import.append(onnx.helper.make_opsetid("my", 1))
    plugin = """
from npumake.plugins import kernel, shapes
@shapes("my.Scale")
def same(x): return x
@kernel("my.Scale")
def scale(x):
    import factor
    return x * factor.VALUE
"""
    write(empty, {"net.onnx": model.SerializeToString(), "ops.py": plugin, "factor.py": "VALUE = 1"})
    empty.manifest(plugins=["ops.py"])
    empty.build()
    first = empty.read()
    write(empty, {"factor.py": "VALUE = 9"})
    assert "file factor.py changed" in empty.build()["stats"]
    assert empty.read(PACKAGE) != first and empty.stale() == {}
    assert "identical" in empty.run("verify")


IN_A_SANDBOX = """
import os, sys
from npumake.fleet.keys.dependencies import system_calls
from npumake.fleet.keys.dependencies.watch import watch

def outer():
    assert system_calls.report_opens() is None, "a process has only one listener"
    return watch(lambda: open(sys.argv[1]).read(), ())

(text, accesses), _ = watch(outer, ())
print(text, [each.kind for each in accesses if each.path == sys.argv[1]])
"""


@needs_a_listener
def test_pythons_hooks_work_alone_where_the_kernel_gives_no_listener(tmp_path):
    (tmp_path / "nested.py").write_text(IN_A_SANDBOX)
    (tmp_path / "data").write_text("text")
    run = subprocess.run([sys.executable, tmp_path / "nested.py", tmp_path / "data"], capture_output=True, text=True)
    assert run.stdout == "text ['read']\n", run.stderr
