# shellcheck shell=bash
# A browser for the report's page, and the library that drives it.
apt_packages chromium fonts-dejavu-core
npm_packages browser playwright-core@1.64.1
