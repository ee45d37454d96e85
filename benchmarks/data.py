"""The real data sets, by their files within one folder. None may be passed on, so none is in the repository."""

SP500 = {
    "source": "us/sp500_2010_2024.parquet",
    "members": "members/sp500_ticker_start_end.csv",
    "sectors": "members/sp500_sectors.csv",
    "universe": "sp500",
}
DJIA = {"source": "us/djia_2010_2024.parquet", "members": "members/dow30.csv", "universe": "djia"}
INDEX = {"source": "us/GSPC.csv", "universe": "all"}
SSE50 = {"source": "cn/sse50_qfq_2010_2023.parquet", "members": "members/sse50_2010_2021.csv", "universe": "sse50"}
CSI300 = {"source": "cn/csi300_raw_2010_2020.parquet", "members": "members/csi300.csv", "universe": "csi300"}
MINUTES = {"source": "cn/sse_composite_1min_2015_2019.parquet", "universe": "all", "calendar": "XSHG"}
CRYPTO = {"source": "crypto/binance_1h_2023_2024.parquet", "universe": "all", "calendar": "24/7", "stamp": "start"}
ALPHA101 = "formulas/alpha101.txt"  # One formula a line. This folder lies beside that of the market data.


def located(recipe, folder):
    files = ("source", "members", "sectors")
    return {key: str(folder.resolve() / value) if key in files else value for key, value in recipe.items()}


def flags(recipe):
    return [word for key, value in recipe.items() for word in (f"--{key}", str(value))]
