# shellcheck shell=bash
apt_packages openmpi-bin libopenmpi-dev
