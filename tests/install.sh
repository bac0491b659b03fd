#!/bin/sh
# Installs the wheel, the sdist and the git checkout, each in a new environment, and runs the demo
# from outside the checkout. `make test-install` calls this.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$root/examples/demo.py" "$root/examples/train.py" "$work"
cd "$work"

for source in "$root"/dist/*.whl "$root"/dist/*.tar.gz "git+file://$root"; do
    echo "== $source"
    "${PYTHON:-python3}" -m venv --clear env
    env/bin/pip install --quiet --disable-pip-version-check "$source"
    env/bin/python -W error demo.py | tail -n 1
    env/bin/xlaops infer XlaSort 'input=bf16[?,64]'
    # The page's templates are data, which a wheel could lack.
    env/bin/xlaops inspect train.py:build --topology v5e:8x8 --mesh fsdp=16,tp=4 --html page.html
    env/bin/xlaops plan train.py:small --topology v5e:2x2 --axes fsdp,tp
    package=$(env/bin/python -c 'import xlaops; print(xlaops.__path__[0])')
    test -f "$package/py.typed"
    test -f "$package/_native.pyi"
    test ! -e "$package/../opgen"
done
