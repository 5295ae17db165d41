from equipoise.methods.cbps import CBPS
from equipoise.methods.entropy import Entropy
from equipoise.methods.ipt import IPT
from equipoise.methods.sbw import SBW

from support.contract import Contract, every_use


@every_use([Entropy(), CBPS(), IPT(), SBW()], kinds=["binary", "categorical"])
class TestExact(Contract):
    pass
