"""Prints distilgpt2.json. Run it with a Python that has PyTorch and transformers."""

import json

import transformers

NAME, SPACING = "distilbert/distilgpt2", 2503
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
tokens = tokenizer("The water runs down the channel to the mill.", return_tensors="pt").input_ids
(logits,) = transformers.GPT2LMHeadModel.from_pretrained(NAME)(tokens).logits.detach()
values = {
    "source": f"{NAME} in transformers {transformers.__version__}",
    "tokens": tokens[0].tolist(),
    "spacing": SPACING,
    "best": logits.argmax(1).tolist(),
    "logits": logits[:, ::SPACING].double().round(decimals=5).tolist(),
}
print(json.dumps(values))
