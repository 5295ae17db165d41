from support.cases import cases, check_case


@cases("time")
def test_reference_case(case):
    check_case(case)
