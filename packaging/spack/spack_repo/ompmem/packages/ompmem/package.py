# SPDX-License-Identifier: MIT OR Apache-2.0

import os

from spack.package import (
    Executable,
    depends_on,
    determine_number_of_jobs,
    license,
    requires,
    variant,
    version,
)
from spack_repo.builtin.build_systems.generic import Package


class Ompmem(Package):
    """A device memory runtime for OpenMP offload programs. It implements OpenMP 6.0's device
    memory routines, and speeds up, profiles and checks the map clauses of existing programs."""

    # The source archive is taken from the working directory, or from a mirror.
    manual_download = True

    license("MIT OR Apache-2.0")

    # This file is inside the archive, so it cannot hold the archive's checksum.
    version("0.2.0")

    variant("hip", default=False, description="Build the HIP plugin; AMD GPUs work without it")

    depends_on("c", type="build")
    depends_on("rust@1.89:", type="build")
    depends_on("hip+rocm", when="+hip")

    requires("platform=linux")
    requires("target=x86_64:", "target=aarch64:", policy="one_of")

    sanity_check_is_file = ["bin/ompmem", "lib/libompmem.so", "include/ompmem.h"]

    def url_for_version(self, version):
        return f"file://{os.getcwd()}/ompmem-{version}-source.tar.gz"

    def setup_build_environment(self, env):
        env.set("CARGO_BUILD_JOBS", str(determine_number_of_jobs(parallel=self.parallel)))
        if self.spec.satisfies("+hip"):
            env.set("HIP_PATH", self.spec["hip"].prefix)

    # Not CargoPackage, whose `cargo install` installs the command without libraries and headers.
    def install(self, spec, prefix):
        features = ["--features", "hip"] if spec.satisfies("+hip") else []
        Executable("scripts/install.sh")("--prefix", prefix, *features)
