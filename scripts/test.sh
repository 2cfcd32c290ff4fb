#!/usr/bin/env bash
# Installs what the tests need (on Debian 12 or later), saying what, and runs them all.
# Arguments go to `cargo test`.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

for script in scripts/deps/*.sh; do
    # shellcheck source=/dev/null
    . "$script"
done

cargo test --workspace --all-features --no-fail-fast "$@"
