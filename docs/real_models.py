"""Two real models from Hugging Face. Install ".[peers]" first; they download 140 MB."""

import numpy as np
import onnxruntime
import timm
import torch
from huggingface_hub import hf_hub_download

import knok_lab as kl


def show(path, **inputs):
    graph = kl.from_onnx(path)
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    kl.assert_close(graph(**inputs), expected, rtol=0, atol=1e-4)
    print(graph, graph.benchmark(**inputs), sep="\n")


ids = np.array([[101, 23435, 2015, 2024, 4569, 102]])
encoder = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
show(encoder, input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))

resnet = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
images = torch.randn(2, 3, 224, 224)
torch.onnx.export(resnet, (images,), "resnet18.onnx", dynamic_shapes=({0: "batch"},), verbose=False)
show("resnet18.onnx", x=images.numpy())
