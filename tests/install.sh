#!/bin/sh
# Installs the wheel, the sdist and the git checkout, each in a new environment, and runs the demo
# from outside the checkout. `make test-install` calls this.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$root/examples/demo.py" "$work"
cd "$work"

for source in "$root"/dist/*.whl "$root"/dist/*.tar.gz "git+file://$root"; do
    echo "== $source"
    "${PYTHON:-python3}" -m venv --clear env
    env/bin/pip install --quiet --disable-pip-version-check "$source"
    env/bin/python -W error demo.py | tail -n 1
    env/bin/xlaops infer XlaSort 'input=bf16[?,64]'
    package=$(env/bin/python -c 'import xlaops; print(xlaops.__path__[0])')
    test -f "$package/py.typed"
    test -f "$package/_native.pyi"
    test ! -e "$package/../opgen"
done
