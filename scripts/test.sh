#!/usr/bin/env bash
# Installs what the tests need (on Debian 12 or later), saying what, and runs them all.
# Arguments go to `cargo test`.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

test_dependencies
cargo test --workspace --all-features --no-fail-fast "$@"
