"""What MXNet's own `tools/launch.py` imports. `--launcher local` is `relight launch`.

The other launchers are the original package's, if that is further along the path, as it is in MXNet's sources.
"""

import pkgutil

__path__ = pkgutil.extend_path(__path__, __name__)
