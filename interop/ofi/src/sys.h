/* The headers that the bindings are generated from. */
#include <pmix.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

/* bindgen cannot evaluate these macros. */
static const uint32_t TRANSOM_API_VERSION = FI_VERSION(1, 11);
static const pmix_rank_t TRANSOM_EVERY_RANK = PMIX_RANK_WILDCARD;
static const int TRANSOM_GET_WAIT = FI_GETWAIT;
