# Sourced by the other scripts: goes to the repository's root, and enters a virtual environment there.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [ ! -x .venv/bin/uv ]; then
    python3 -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check uv
fi
source .venv/bin/activate
# Tests start many processes, and each would compile PyTorch again.
unset PYTHONDONTWRITEBYTECODE

# Installs dependency groups of pyproject.toml.
install_groups() {
    uv pip install --quiet "${@/#/--group=}"
}
