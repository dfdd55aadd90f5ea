"""Imitations of hosted chat servers: each refuses what its docs or public bug reports say that it does.

None is the real thing. What one accepts is answered by `calling_model`.
"""

import json
from dataclasses import replace

from tests.support.servers import Response, calling_model

STANDARD = {"model", "messages", "max_tokens", "max_completion_tokens", "temperature", "response_format"}
STANDARD |= {"tools", "tool_choice", "parallel_tool_calls", "reasoning_effort"}
OLLAMA_CONTEXT = 4096


def refusal(message, status=400, **more):
    return Response({"error": {"message": message, **more}}, status)


def format_of(body):
    return body.get("response_format", {})


def earlier_calls(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


def answer(request, **in_message):
    response = calling_model(request)
    response.body["choices"][0]["message"] |= in_message
    return response


def openai(request):
    """A reasoning model."""
    body = request.json
    if unknown := sorted(body.keys() - STANDARD):
        return refusal(f"Unknown parameter: '{unknown[0]}'.", param=unknown[0])
    if "max_tokens" in body:
        return refusal(
            "Unsupported parameter: 'max_tokens' is not supported with this model.", param="max_tokens"
        )
    if body.get("temperature", 1) != 1:
        return refusal(
            "Unsupported value: 'temperature' does not support 0 with this model.", param="temperature"
        )
    if body.get("reasoning_effort") == "none":
        return refusal(
            "Unsupported value: 'none' is not supported with this model.", param="reasoning_effort"
        )
    schema = json.dumps(format_of(body))
    if '"strict": true' in schema and schema.count('"properties"') != schema.count(
        '"additionalProperties": false'
    ):
        return refusal(
            "Invalid schema for response_format 'answer': 'additionalProperties' is required to be false."
        )
    return answer(request)


def openai_without_tools(request):
    if "tools" in request.json:
        return refusal("Function tools with reasoning_effort are not supported in /v1/chat/completions.")
    return openai(request)


def anthropic(request):
    body = request.json
    if "temperature" in body:
        return refusal("`temperature` is deprecated for this model.")
    if wanted := format_of(body):
        if wanted["type"] != "json_schema":
            return refusal("response_format.type: Input should be 'json_schema'")
        if not wanted["json_schema"].get("strict"):
            return refusal("response_format.json_schema.strict: Field required")
        if "maxItems" in json.dumps(wanted):
            return refusal(
                "response_format.json_schema.schema: For 'array' type, 'maxItems' is not supported"
            )
    return answer(request)


def deepseek(request):
    body = request.json
    thinks = body.get("thinking") != {"type": "disabled"}
    if format_of(body).get("type") == "json_schema":
        return refusal("This response_format type is unavailable now")
    if format_of(body) and "json" not in json.dumps(body["messages"]).lower():
        return refusal("Prompt must contain the word 'json' to use 'response_format' of type 'json_object'.")
    if thinks and body.get("tool_choice") == "required":
        return refusal("Thinking mode does not support this tool_choice")
    if thinks and any("reasoning_content" not in message for message in earlier_calls(body)):
        return refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")
    return answer(request, **{"reasoning_content": "Hm."} if thinks else {})


def dashscope(request):
    if request.json.get("enable_thinking") is not False:
        return refusal("parameter.enable_thinking must be set to false for non-streaming calls")
    return answer(request)


def openrouter(request):
    """A model that always reasons, whose providers have no tools and no JSON."""
    body = request.json
    if body.get("reasoning_effort") == "none":
        return refusal("Reasoning is mandatory for this endpoint and cannot be disabled.", code=400)
    if "tools" in body:
        return refusal("No endpoints found that support tool use.", 404, code=404)
    if format_of(body):
        return refusal(
            "Provider returned error", 200, code=400, metadata={"raw": "response_format is not supported"}
        )
    return answer(request)


def gemini(request):
    body, message = request.json, None
    calls = [call for one in earlier_calls(body) for call in one["tool_calls"]]
    if unknown := sorted(body.keys() - STANDARD):
        message = "\n".join(
            f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in unknown
        )
    elif "$ref" in json.dumps(body.get("tools")):
        message = "Invalid JSON payload received. Unknown name \"$ref\" at 'tools[0]': Cannot find field."
    elif body.get("reasoning_effort") == "none":
        message = "Budget 0 is invalid. This model only works in thinking mode."
    elif '"enum"' in json.dumps(format_of(body)):
        message = "generation_config.response_schema.properties[0].items.enum: only allowed for STRING type"
    elif any("extra_content" not in call for call in calls):
        message = "Function call is missing a thought_signature in functionCall parts."
    if message:
        error = json.dumps([{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}])
        return Response(error, 400, {"Content-Type": "application/json"})
    response = answer(request)
    for call in response.body["choices"][0]["message"].get("tool_calls", []):
        call["extra_content"] = {"google": {"thought_signature": "signed"}}
    return response


def ollama(request):
    """A model with no tools. Of a prompt that is too long it reads half a context, and says nothing."""
    if "tools" in request.json:
        return refusal("registry.ollama.ai/library/m:latest does not support tools")
    tokens, response = sum(len(message["content"]) for message in request.messages) // 3, answer(request)
    usage = {"prompt_tokens": tokens if tokens <= OLLAMA_CONTEXT else OLLAMA_CONTEXT // 2 + 2}
    return replace(response, body=response.body | {"usage": usage})


def vllm(request):
    """Started with no parser for tool calls."""
    if request.json.get("tool_choice") == "required":
        return refusal('tool_choice="required" requires --tool-call-parser to be set')
    if "tools" in request.json:
        return refusal(
            '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
        )
    return answer(request)
