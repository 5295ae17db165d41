import equipoise as eq

from support.contract import Contract, every_use


@every_use([eq.Entropy(), eq.CBPS(), eq.IPT(), eq.SBW()])
class TestExact(Contract):
    pass


@every_use([eq.CBPS(over_identified=True)], estimands=["ATE", "ATT"])
class TestOverIdentified(Contract):
    pass


@every_use([method(tolerance=0.05) for method in (eq.Entropy, eq.CBPS, eq.IPT, eq.SBW)], estimands=["ATE", "ATT"])
class TestApproximate(Contract):
    keeps_settings = True


@every_use(
    [eq.Entropy(moments=2, quantiles=0.5), eq.SBW(interactions=True)], kinds=["binary"], estimands=["ATE", "ATT"]
)
class TestHigherTerms(Contract):
    keeps_settings = True
