repo:
  namespace: ompmem
  api: v2.0
