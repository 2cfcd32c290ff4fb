# shellcheck shell=bash
# Level Zero's header, and an old and a new loader to run the test driver behind.
apt_packages libze-dev libze1
conda_packages level_zero level-zero=1.33
