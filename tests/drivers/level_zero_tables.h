// The tables through which the loader reaches the Level Zero test driver.

#define TABLE(Name, name, ...)                                                                                         \
    ze_result_t zeGet##Name##ProcAddrTable(ze_api_version_t version, ze_##name##_dditable_t *table) {                  \
        (void)version;                                                                                                 \
        *table = (ze_##name##_dditable_t){__VA_ARGS__};                                                                \
        return ZE_RESULT_SUCCESS;                                                                                      \
    }

TABLE(Global, global, .pfnInit = init)
TABLE(Driver, driver, .pfnGet = driver_get)
TABLE(Device, device, .pfnGet = device_get, .pfnGetProperties = device_properties,
      .pfnGetMemoryProperties = memory_properties, .pfnGetCommandQueueGroupProperties = queue_groups,
      .pfnPciGetPropertiesExt = pci_properties, .pfnCanAccessPeer = can_access_peer)
TABLE(Context, context, .pfnCreate = context_create)
TABLE(Mem, mem, .pfnAllocDevice = alloc_device, .pfnAllocHost = alloc_host, .pfnAllocShared = alloc_shared,
      .pfnFree = mem_free, .pfnGetAllocProperties = alloc_properties, .pfnGetAddressRange = address_range)
TABLE(CommandList, command_list, .pfnCreateImmediate = list_create, .pfnDestroy = list_destroy,
      .pfnAppendMemoryCopy = append_copy, .pfnAppendMemoryCopyRegion = append_region,
      .pfnAppendMemoryFill = append_fill, .pfnAppendWriteGlobalTimestamp = append_timestamp,
      .pfnAppendBarrier = append_barrier)
TABLE(EventPool, event_pool, .pfnCreate = pool_create, .pfnDestroy = pool_destroy)
TABLE(Event, event, .pfnCreate = event_create, .pfnDestroy = event_destroy, .pfnHostSynchronize = event_wait,
      .pfnHostReset = event_reset)

// Older loaders insist on every getter. The label keeps these apart from the header's declarations.
#define EMPTY(name)                                                                                                    \
    ze_result_t empty_##name(void) __asm__(#name "ProcAddrTable");                                                     \
    ze_result_t empty_##name(void) {                                                                                   \
        return ZE_RESULT_SUCCESS;                                                                                      \
    }

// clang-format off
EMPTY(zeGetCommandQueue) EMPTY(zeGetDeviceExp) EMPTY(zeGetEventExp) EMPTY(zeGetFabricEdgeExp)
EMPTY(zeGetFabricVertexExp) EMPTY(zeGetFence) EMPTY(zeGetImage) EMPTY(zeGetImageExp) EMPTY(zeGetKernel)
EMPTY(zeGetKernelExp) EMPTY(zeGetModule) EMPTY(zeGetModuleBuildLog) EMPTY(zeGetPhysicalMem) EMPTY(zeGetSampler)
EMPTY(zeGetVirtualMem) EMPTY(zesGetDevice) EMPTY(zesGetDiagnostics) EMPTY(zesGetDriver) EMPTY(zesGetEngine)
EMPTY(zesGetFabricPort) EMPTY(zesGetFan) EMPTY(zesGetFirmware) EMPTY(zesGetFrequency) EMPTY(zesGetLed)
EMPTY(zesGetMemory) EMPTY(zesGetPerformanceFactor) EMPTY(zesGetPower) EMPTY(zesGetPsu) EMPTY(zesGetRas)
EMPTY(zesGetScheduler) EMPTY(zesGetStandby) EMPTY(zesGetTemperature) EMPTY(zetGetCommandList) EMPTY(zetGetContext)
EMPTY(zetGetDebug) EMPTY(zetGetDevice) EMPTY(zetGetKernel) EMPTY(zetGetMetric) EMPTY(zetGetMetricGroup)
EMPTY(zetGetMetricGroupExp) EMPTY(zetGetMetricQuery) EMPTY(zetGetMetricQueryPool) EMPTY(zetGetMetricStreamer)
EMPTY(zetGetModule) EMPTY(zetGetTracerExp)
