/* The library's two exports, and the factory: it says which devices the EP serves, and makes one EP for each session. */
#include "plugin.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

const OrtApi *ort;
const OrtEpApi *ort_ep;

static const char *ORT_API_CALL get_name(const OrtEpFactory *self) { return EP_NAME; }
static const char *ORT_API_CALL get_vendor(const OrtEpFactory *self) { return EP_VENDOR; }
static const char *ORT_API_CALL get_version(const OrtEpFactory *self) { return EP_VERSION; }
static uint32_t ORT_API_CALL get_vendor_id(const OrtEpFactory *self) { return 0; /* your PCI vendor id */ }

/* ONNX Runtime lists the hardware that it found. Offering none of it is no error. */
static OrtStatus *ORT_API_CALL get_supported_devices(OrtEpFactory *self, const OrtHardwareDevice *const *hardware,
                                                     size_t hardware_count, OrtEpDevice **offered, size_t capacity,
                                                     size_t *count) {
  *count = 0;
  for (size_t i = 0; i < hardware_count && *count < capacity; i++) {
    if (ort->HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU) continue;
    OrtKeyValuePairs *metadata;
    ort->CreateKeyValuePairs(&metadata);
    ort->AddKeyValuePair(metadata, "operators", "Mul");
    OrtStatus *status = ort_ep->CreateEpDevice(self, hardware[i], metadata, NULL, &offered[*count]);
    ort->ReleaseKeyValuePairs(metadata); /* the device has a copy */
    if (status) return status;
    ++*count;
  }
  return NULL;
}

static OrtStatus *ORT_API_CALL create_ep(OrtEpFactory *self, const OrtHardwareDevice *const *hardware,
                                         const OrtKeyValuePairs *const *metadata, size_t hardware_count,
                                         const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **ep) {
  return provider_create(options, ep);
}

static void ORT_API_CALL release_ep(OrtEpFactory *self, OrtEp *ep) { provider_release(ep); }

/* This EP computes in ordinary memory, so it has no allocator, copier or stream. One for an accelerator supplies them. */
static OrtStatus *ORT_API_CALL create_allocator(OrtEpFactory *self, const OrtMemoryInfo *memory,
                                                const OrtKeyValuePairs *options, OrtAllocator **allocator) {
  *allocator = NULL;
  return NULL;
}

static void ORT_API_CALL release_allocator(OrtEpFactory *self, OrtAllocator *allocator) {}

static OrtStatus *ORT_API_CALL create_data_transfer(OrtEpFactory *self, OrtDataTransferImpl **transfer) {
  *transfer = NULL;
  return NULL;
}

static bool ORT_API_CALL is_stream_aware(const OrtEpFactory *self) { return false; }

EXPORTED OrtStatus *CreateEpFactories(const char *registration_name, const OrtApiBase *base, const OrtLogger *logger,
                                      OrtEpFactory **factories, size_t capacity, size_t *count) {
  /* First of all: ONNX Runtime 1.22 passes other arguments after the second. Every release has API version 1. */
  const OrtApi *api = base->GetApi(NEEDED_API);
  if (!api) return base->GetApi(1)->CreateStatus(ORT_FAIL, EP_NAME " needs a later ONNX Runtime");
  ort = api;
  ort_ep = api->GetEpApi();

  if (capacity < 1) return ort->CreateStatus(ORT_INVALID_ARGUMENT, "there is no room for a factory");
  OrtEpFactory *factory = malloc(sizeof *factory);
  if (!factory) return out_of_memory();
  *factory = (OrtEpFactory){
      .ort_version_supported = NEEDED_API,
      .GetName = get_name,
      .GetVendor = get_vendor,
      .GetVendorId = get_vendor_id,
      .GetVersion = get_version,
      .GetSupportedDevices = get_supported_devices,
      .CreateEp = create_ep,
      .ReleaseEp = release_ep,
      .CreateAllocator = create_allocator,
      .ReleaseAllocator = release_allocator,
      .CreateDataTransfer = create_data_transfer,
      .IsStreamAware = is_stream_aware,
  };
  factories[0] = factory;
  *count = 1;
  return NULL;
}

EXPORTED OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
  free(factory);
  return NULL;
}
