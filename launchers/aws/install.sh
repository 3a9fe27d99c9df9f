#!/usr/bin/env bash
# Installs Auricle on a node of cluster.yaml: install.sh head|worker. It can be run again.
# The head fills release/ with a wheel and exact versions. Ray copies that folder to each worker.
set -euo pipefail
role=${1:?Give head or worker.}
cd ~/auricle

# Ubuntu's pip refuses to install into the system or the user's site.
[[ -x tools/bin/uv ]] || python3 -m pip install --quiet --upgrade --target tools 'uv>=0.8,<1'
export PATH=$PWD/tools/bin:$PATH

# Ray refuses a node whose Python differs from the head's, even in the last number.
python_version=3.11
[[ $role == head ]] || python_version=$(<release/python-version)
[[ -x venv/bin/python ]] || uv venv --clear --python "$python_version" venv
export VIRTUAL_ENV=$PWD/venv

if [[ $role == head ]]; then
  uv build --quiet --wheel --clear --no-create-gitignore --out-dir release/wheel
  venv/bin/python -c 'import platform; print(platform.python_version())' >release/python-version
  # The autoscaler needs boto3. Versions that the output file already has are kept.
  echo boto3 | uv pip compile --quiet pyproject.toml - --output-file release/requirements.txt
fi
uv pip install --quiet --no-deps --requirements release/requirements.txt --reinstall-package auricle release/wheel/*.whl

# For `ray attach`, `ray exec` and `ray down`.
line='source ~/auricle/launchers/aws/environment.sh'
grep -qsxF "$line" ~/.bashrc || echo "$line" >>~/.bashrc
