"""A Hugging Face vision model, with its own preprocessing."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from featurestore.plugin import Array, FeaturestoreError, open_image

from .encoder import Batches, Encoder, best_device, inference, padded, runs_of, side_by_side

# On a CPU, a small batch keeps the activations in the cache.
BATCH_IMAGES = {"cpu": 4, "mps": 32, "cuda": 64}

Inputs = dict[str, torch.Tensor]


class ImageEncoder(Encoder):
    """Embeds PNG and JPEG files of any size. Of a model that reads texts too, such as CLIP, it runs the image side."""

    reads = "images"

    def _load(self, transformers: Any, config: dict[str, Any]) -> None:
        # torchvision resizes a little differently, and whether it is installed must not change a vector.
        self._processor = transformers.AutoImageProcessor.from_pretrained(self.name, backend="pil", **self._source)
        if config.get("model_type") == "vision-encoder-decoder":
            whole, self._has_pooler = self._load_weights(transformers.VisionEncoderDecoderModel)
            self._model = whole.encoder
        elif config.get("model_type") in ("resnet", "regnet") and self._dtype != torch.float32:
            model, self._has_pooler = self._load_weights(transformers.AutoModel, torch.float32)
            self._model = _without_batch_norms(model).to(self._dtype)
        else:
            self._model, self._has_pooler = self._load_weights(transformers.AutoModel)
        for layer in self._model.modules():
            if isinstance(layer, torch.nn.Conv2d):  # With this layout, a ResNet takes a third less time.
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        if hasattr(self._model.config, "mask_ratio"):  # A masked autoencoder would hide most patches, at random.
            self._model.config.mask_ratio = 0.0
        self._mode = "L" if config.get("num_channels") == 1 else "RGB"
        example = self._processor([Image.new(self._mode, (224, 224))], return_tensors="pt")
        self._input_size = example["pixel_values"].shape[-1], example["pixel_values"].shape[-2]
        self.width = self._run(dict(example)).shape[1]

    def encode(self, values: Sequence[bytes]) -> Batches:
        batches = runs_of(range(len(values)), BATCH_IMAGES[best_device()])
        return side_by_side(lambda batch: self._embed([values[at] for at in batch]), batches)

    def _embed(self, files: list[bytes]) -> Array:
        """A processor that keeps each image's proportions can give several shapes, and these are run apart."""
        inputs, by_shape = list(map(self._preprocess, files)), defaultdict(list)
        for at, one in enumerate(inputs):
            by_shape[one["pixel_values"].shape].append(at)
        vectors, size = np.empty((len(files), self.width), np.float32), BATCH_IMAGES[best_device()]
        for alike in by_shape.values():
            batch = {name: padded(torch.cat([inputs[at][name] for at in alike]), size) for name in inputs[0]}
            vectors[alike] = self._run(batch)[: len(alike)]
        return vectors

    def _preprocess(self, file: bytes) -> Inputs:
        image = open_image(file, f"The input of {self.name}").convert(self._mode)
        if self.settings.get("crop"):
            return dict(self._processor([image], return_tensors="pt"))
        whole = image.resize(self._input_size, self._processor.resample)
        return dict(self._processor([whole], do_resize=False, do_center_crop=False, return_tensors="pt"))

    def _run(self, inputs: Inputs) -> Array:
        inputs = {
            name: tensor.to(best_device(), self._dtype if tensor.is_floating_point() else None)
            for name, tensor in inputs.items()
        }
        with inference():
            output = getattr(self._model, "get_image_features", self._model)(**inputs)
            return np.asarray(self._pooled(output).float().cpu())

    def _pooled(self, output: Any) -> torch.Tensor:
        """Reduce a transformer's tokens, or a convolutional network's feature map, to one vector."""
        pooling = self.settings["pooling"]
        if pooling == "model" and self._has_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state.float()
        if hidden.ndim == 3:
            return hidden.mean(dim=1) if pooling == "mean" else hidden[:, 0]
        if pooling == "cls":
            raise FeaturestoreError(f'The encoder {self.name} has no CLS token; leave out pooling = "cls".')
        return hidden.mean(dim=(2, 3))


def _without_batch_norms(model: Any) -> Any:
    """Fold each batch norm into the convolution before it. That halves the squared error of bf16, and saves time."""
    for layer in list(model.modules()):
        if isinstance(getattr(layer, "normalization", None), torch.nn.BatchNorm2d):
            layer.convolution = torch.nn.utils.fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.normalization = torch.nn.Identity()
    return model
