"""Where plugins come from, what a package says of them, and the skeleton for operators that have none."""

import re
import sys
from dataclasses import replace

import onnx
import pytest
from plugin_files import FLIP, around, built_with, custom_flip, write_plugin

import npumake
from harness import Built
from nets import Net, write_samples
from npumake.errors import ConfigError, NpumakeError, collected_warnings
from npumake.package.mxq import save_mxq
from npumake.plugins import sources
from npumake.report.package import describe_package


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a distribution out as pip would, in a folder on the path."""

    def install(name, text):
        write_plugin(tmp_path / "site" / name, text)
        (tmp_path / "site" / name / "__init__.py").touch()
        (info := tmp_path / "site" / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[npumake.plugins]\n{name} = {name}.ops\n")
        monkeypatch.syspath_prepend(tmp_path / "site")
        sources._installed_files.cache_clear()

    yield install
    sources._installed_files.cache_clear()
    for name in [name for name in sys.modules if name.startswith("acme_")]:
        del sys.modules[name]


def test_an_installed_plugin_is_keyed_unloaded_and_loaded_only_when_needed(tmp_path, install):
    install("acme_flip", FLIP)
    install("acme_broken", "raise RuntimeError('no licence')")
    files = sources.plugin_files([write_plugin(tmp_path, FLIP)])
    assert {tmp_path / "ops.py", tmp_path / "site/acme_flip/ops.py"} < set(files.values())
    assert not any(str(tmp_path) in name for name in files)
    Built(around(lambda net, x: x), tmp_path / "plain", count=2)
    assert "acme_flip" not in sys.modules
    with collected_warnings():
        built = Built(around(custom_flip), tmp_path / "custom", count=2)
    assert built.package.plugins == {"acme_flip": ["my.Flip"]}
    assert any(re.search('"acme_broken".*no licence', warning) for warning in built.warnings)
    assert built_with(tmp_path / "ops.py", around(custom_flip), tmp_path).package.plugins == {"ops.py": ["my.Flip"]}


def test_a_package_names_its_plugins_and_never_loads_them(tmp_path, monkeypatch):
    plugin = write_plugin(tmp_path, FLIP, "flipping.py")
    built = built_with(plugin, around(custom_flip), tmp_path)
    assert describe_package(built.package).to_json()["plugins"] == {"flipping.py": ["my.Flip"]}
    assert not re.search(rf"np\.flip|{tmp_path.name}".encode(), built.file.read_bytes())
    write_plugin(tmp_path, FLIP + "open('ran', 'w')", "flipping.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("flipping.py", "flipping", str(plugin)):
        head, *rest = built.package.segments
        save_mxq(built.package.with_segments((replace(head, plugins={"my.Flip": name}), *rest)), built.file)
        with pytest.raises(NpumakeError, match=rf"(?s)for my.Flip.*plugins=\['{re.escape(name)}'\]"):
            npumake.load(built.file)
    assert not (tmp_path / "ran").exists()
    assert npumake.load(built.file, plugins=[write_plugin(tmp_path, FLIP, "renamed.py")]).run(built.unseen[0])


def test_every_wrong_name_is_listed(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ConfigError, match=r"(?s)absent.py: there is no such plugin.*notes.txt: is not a plugin"):
        sources.named_files([tmp_path / "absent.py", tmp_path / "notes.txt"])


def test_the_skeleton_lists_every_operator_and_works_once_filled(tmp_path):
    net = Net()
    x = net.Warp(net.input("x", [1, 3, 8, 8]), domain="my", name="first", gain=2.0, **{"lambda": 1, "x1": 2})
    x = net.Warp(net.Kernel(x, domain="my"), x, domain="my", name="second")
    x = net.Warp(x, domain="it's-other", outputs=2)[0]
    onnx.save(net.model(net.conv(x, 3, 4, out="y")), tmp_path / "model.onnx")
    arguments = {"calib_data_path": write_samples(tmp_path / "data", 2, (1, 3, 8, 8)), "output": tmp_path / "m.mxq"}
    with collected_warnings(), pytest.raises(NpumakeError) as caught:
        npumake.compile(tmp_path / "model.onnx", target_device="aries-rb", **arguments)
    listed, skeleton = str(caught.value).split("\n\n", 1)
    assert re.findall(r"(\S+) is an unknown operator", listed) == ["my.Warp", "my.Kernel", "it's-other.Warp"]
    assert '"first", "second": my.Warp' in listed
    filled = re.sub(r"(def \w+\((x1?)\b.*\n).*", r"\1    return \2, \2", skeleton)
    (tmp_path / "ops.py").write_text(filled)
    npumake.compile(tmp_path / "model.onnx", target_device="aries-rb", plugins=[tmp_path / "ops.py"], **arguments)
    assert npumake.load(tmp_path / "m.mxq", plugins=tmp_path / "ops.py").outputs[0].shape == [1, 4, 8, 8]
