"""The OpenAI API, which `novatorch serve` serves. It needs the extra `serve`."""
