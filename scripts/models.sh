#!/usr/bin/env bash
# Has loom check the allocation table, the published values and the locks. Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."

# In a folder of its own, because the flag changes every crate.
RUSTFLAGS='--cfg loom' cargo test --profile quick --no-fail-fast --target-dir target/loom --no-default-features --lib \
    -p ompmem -p ompmem-ompt -p ompmem-process models:: "$@"
