"""The standard items of SEC filings, with the XBRL tags under which companies report them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from featurestore.errors import FeaturestoreError
from featurestore.market.events.units import EventUnit
from featurestore.market.fundamentals.figures import FILED_COLUMNS, Item

COVER_SHARES = "EntityCommonStockSharesOutstanding"
# Each item's definition, then its US GAAP tags with the best first, then its IFRS tags.
FLOWS = {
    "revenue": (
        "Revenue",
        "Revenues RevenuesNetOfInterestExpense RevenueFromContractWithCustomerExcludingAssessedTax "
        "RevenueFromContractWithCustomerIncludingAssessedTax SalesRevenueNet RegulatedAndUnregulatedOperatingRevenue "
        "SalesRevenueGoodsNet SalesRevenueServicesNet Revenue RevenueFromContractsWithCustomers",
    ),
    "cost_of_revenue": ("Cost of revenue", "CostOfRevenue CostOfGoodsAndServicesSold CostOfGoodsSold CostOfSales"),
    "gross_profit": ("Gross profit", "GrossProfit"),
    "research": ("Research and development expense", "ResearchAndDevelopmentExpense"),
    "operating_income": ("Operating income", "OperatingIncomeLoss ProfitLossFromOperatingActivities"),
    "interest_expense": ("Interest expense", "InterestExpense InterestExpenseNonoperating FinanceCosts"),
    "income_tax": ("Income tax expense", "IncomeTaxExpenseBenefit IncomeTaxExpenseContinuingOperations"),
    "net_income": (
        "Net income of the parent's shareholders",
        "NetIncomeLoss ProfitLossAttributableToOwnersOfParent NetIncomeLossAvailableToCommonStockholdersBasic "
        "ProfitLoss",
    ),
    "operating_cash_flow": (
        "Cash flow from operations",
        "NetCashProvidedByUsedInOperatingActivities NetCashProvidedByUsedInOperatingActivitiesContinuingOperations "
        "CashFlowsFromUsedInOperatingActivities",
    ),
    "capex": (
        "Capital expenditure",
        "PaymentsToAcquirePropertyPlantAndEquipment PaymentsToAcquireProductiveAssets "
        "PurchaseOfPropertyPlantAndEquipmentClassifiedAsInvestingActivities",
    ),
    "depreciation": (
        "Depreciation and amortisation",
        "DepreciationDepletionAndAmortization DepreciationAmortizationAndAccretionNet DepreciationAndAmortization "
        "DepreciationAndAmortisationExpense",
    ),
    "dividends_paid": (
        "Dividends paid",
        "PaymentsOfDividends PaymentsOfDividendsCommonStock DividendsPaidClassifiedAsFinancingActivities",
    ),
    "buybacks": ("Share repurchases", "PaymentsForRepurchaseOfCommonStock PaymentsToAcquireOrRedeemEntitysShares"),
}
BALANCES = {
    "assets": ("Total assets", "Assets"),
    "current_assets": ("Current assets", "AssetsCurrent CurrentAssets"),
    "cash": (
        "Cash and equivalents",
        "CashAndCashEquivalentsAtCarryingValue CashCashEquivalentsRestrictedCashAndRestrictedCashEquivalents "
        "CashAndCashEquivalents",
    ),
    "inventory": ("Inventory", "InventoryNet Inventories"),
    "liabilities": ("Total liabilities", "Liabilities"),
    "current_liabilities": ("Current liabilities", "LiabilitiesCurrent CurrentLiabilities"),
    "long_term_debt": (
        "Long-term debt",
        "LongTermDebtNoncurrent LongTermDebtAndCapitalLeaseObligations LongTermDebt LongtermBorrowings",
    ),
    "equity": (
        "Equity of the parent's shareholders",
        "StockholdersEquity EquityAttributableToOwnersOfParent "
        "StockholdersEquityIncludingPortionAttributableToNoncontrollingInterest Equity",
    ),
}
STANDARD = (
    *(Item(name, definition, tuple(tags.split())) for name, (definition, tags) in FLOWS.items()),
    *(Item(name, definition, tuple(tags.split()), is_balance=True) for name, (definition, tags) in BALANCES.items()),
    Item(
        "eps",
        "Diluted earnings per share",
        ("EarningsPerShareDiluted", "EarningsPerShareBasicAndDiluted", "DilutedEarningsLossPerShare"),
        "per-share",
    ),
    Item(
        "shares",
        "Shares outstanding",
        (COVER_SHARES, "CommonStockSharesOutstanding", "NumberOfSharesOutstanding"),
        "shares",
        is_balance=True,
    ),
)


def sec_items(tags: Sequence[str] = (), units: Mapping[str, EventUnit] | None = None) -> list[Item]:
    """List the standard items, and one more for each XBRL tag.

    Parameters
    ----------
    tags : sequence of str
        Tags such as `AccountsPayableCurrent`, which gives the column `accounts_payable_current`.
    units : mapping, optional
        The units of those tags, by tag or column, where the tag's words do not show them.

    Returns
    -------
    list of Item

    Examples
    --------
    >>> sec_items(["CommonStockDividendsPerShareDeclared"])[-1].unit
    'per-share'
    """
    items, units = list(STANDARD), units or {}
    for tag in dict.fromkeys(tag.rpartition(":")[2] for tag in tags):
        if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", tag):
            raise FeaturestoreError(
                f"{tag!r} is no XBRL tag; write it as the SEC does, such as AccountsPayableCurrent."
            )
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", tag).lower()[:90]
        while name in (*FILED_COLUMNS, *(item.name for item in items)):
            name += "_tag"
        item = Item(name, f"The tag {tag}", (tag,), _unit_of(tag))
        items.append(replace(item, unit=units.get(tag) or units.get(name) or item.unit))
    return items


def _unit_of(tag: str) -> EventUnit:
    if re.search(r"Per(Basic|Diluted)?Share|SharePrice|ExercisePrice", tag):
        return "per-share"
    return "shares" if re.search(r"Shares(?![a-z])", tag) and not re.search("Payments|Proceeds|Value", tag) else "money"
