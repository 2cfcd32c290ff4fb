/* The release that these headers belong to. ompmem.h and ompmem-tools.h include this file.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef OMPMEM_VERSION_H
#define OMPMEM_VERSION_H

#define OMPMEM_VERSION_MAJOR 0
#define OMPMEM_VERSION_MINOR 2
#define OMPMEM_VERSION_PATCH 0

#endif
