"""The table of a user's `@fs.feature` functions."""

from featurestore.plugin import Context, FeaturestoreError, FeatureTable, Options


class PluginFeatures(FeatureTable):
    name = "features"
    tail = 0

    @classmethod
    def implied(cls, context: Context) -> bool:
        return bool(context.plugin_features)

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if not context.plugin_features:
            raise FeaturestoreError(
                "The pipeline `features` needs a plug-in with @fs.feature functions; give --plugins."
            )
        self.store_features([context.feature(name) for name in context.plugin_features])
