"""The global-to-local frame with small 3D networks as its regressors."""

from organloc.ct.estimate import Method
from organloc.ct.network.method import NetworkMethod
from organloc.ct.network.per_organ import PerOrganMethod
from organloc.models import StoredModel


def network_method(stored: StoredModel) -> Method:
    return NetworkMethod(stored) if "cascades" in stored.metadata else PerOrganMethod(stored)
