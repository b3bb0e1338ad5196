"""All metadata is in setup.cfg. This adds the start-up hook that lets `import dgl` work."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithDGLHook(build_py):
    """Install _dgl_compat.py with a .pth file, for programs that import DGL before us."""

    def run(self):
        super().run()
        # A module of its own, so that starting Python does not import the package.
        target = Path(self.build_lib)
        self.mkpath(str(target))
        self.copy_file("gcnii_dgl/_dgl_compat.py", str(target / "_gcnii_dgl_compat.py"))
        (target / "gcnii_dgl.pth").write_text(
            "import _gcnii_dgl_compat; _gcnii_dgl_compat.install()\n"
        )


setup(cmdclass={"build_py": BuildWithDGLHook})
