"""Compresses what is stored, with Zstandard and a dictionary of what most records say."""

import threading

import zstandard

__all__ = ["compress", "decompress"]

# Part of format 2: if one byte changes, what is stored can no longer be read.
_DICTIONARY = (
    b'["snapshot","#snapshot","done","","",1800000000.0,null,"","",{"format":1,"data":{"crewmaster.'
    b'runner.prompt:Exchange":{"type":"crewmaster.runner.prompt:Exchange","value":{"instructions":"'
    b'","history":[],"message":"","attachments":[]}}},"left_out":[],"given":["crewmaster.runner.pro'
    b'mpt:Exchange"],"projections":{},"cfg":{},"cfg_keys":[],"blocks":{},"operations":{"agent":{"na'
    b'me":"agent","kind":"communication","kind":"artifact","produces":"str","parent":null,"depends_'
    b'on":[],"agents":["agent"],"protocol":null,"function":null,"for_each":false,"digests":{"output'
    b' type":"","inputs":"","task":"","agents":"","way of working":""}}}}]'
    b'["run","","started","","agent",1800000000.0,null,"","",{"settings":{"runtime_hints":{},"scope'
    b'":"","labels":{"session_id":""},"reuse":false,"force":[],"max_concurrency":64,"max_model_roun'
    b'ds":25,"max_retries":2,"retry_delay":0.5,"max_reasks":2,"timeout":600.0,"run_timeout":null,"k'
    b'eep_going":false,"budget":null,"prices":{},"secret_hints":[]}}]["run","","done","","errors":['
    b']}]"failed",{"error":"","code":"["tool","#tool.0.0",{"call_id":"","arguments":{},"value":{"te'
    b'xt":"","is_error":false}}]["check","#check.0["function","#function","done","'
    b'[{"role":"user","content":"","attachments":[],"tool_calls":[],"tool_call_id":null,"name":null'
    b',"is_error":false,"provider_data":null},{"role":"assistant","content":{"$cm":"'
    b'["recall","#recall","done","",{"value":[]}]'
    b'["turn","started",null,"","",{"prompt":[{"section":"identity","source":"instructions","text":'
    b'"},{"section":"task","source":"<task>","text":""}],"history":[],"attachments":[],"produces":"'
    b'["model","#model.0","done","",{"agent":"","hints":{},"tools":[],"model":"","endpoint":"https:'
    b'//","driver":"","retries":0,"problems":[],"charged":[0,0.0],"value":{"output":null,"text":"",'
    b'"tool_calls":[],"token_usage":{"input_tokens":null,"output_tokens":null,"cached_tokens":null,'
    b'"cache_write_tokens":null,"reasoning_tokens":null,"calls":1,"unreported_calls":1,"cost":null}'
    b',"calls":1,"unreported_calls":0,"cost":null},"stop_reason":"stop","provider_data":null,"reaso'
    b'ning":"","citations":[],"logprobs":[],"dropped":[]}}]'
    b'["turn","done","",{"output":{"reused":true,"answer":"{\\"\\":\\"\\"}","parts":{"inputs":"","p'
    b'rompt":"","schema":"","model":"","hints":"f71be624039f50aca9a7938cbf69bcf2","tools":"fbf7230f'
    b'3db85bc51f228f17541178d6"}}]["operation","done","","",{"output":{"},"reused":false,"usage":{"'
    b'input_tokens":0,"output_tokens":0,"calls":1,"unreported_calls":1}}]'
)


class _Contexts(threading.local):
    """Each thread has its own, since Zstandard's cannot be shared."""

    def __init__(self) -> None:
        dictionary = zstandard.ZstdCompressionDict(_DICTIONARY, zstandard.DICT_TYPE_RAWCONTENT)
        bare = zstandard.FORMAT_ZSTD1_MAGICLESS
        settings = zstandard.ZstdCompressionParameters(
            compression_level=3, format=bare, write_checksum=True
        )
        self.compressor = zstandard.ZstdCompressor(
            dict_data=dictionary, compression_params=settings
        )
        self.decompressor = zstandard.ZstdDecompressor(dictionary, format=bare)


_contexts = _Contexts()


def compress(text: str) -> bytes:
    return _contexts.compressor.compress(text.encode("utf-8", "surrogatepass"))


def decompress(content: bytes) -> str:
    """Return the text, or raise `ValueError` if the content is damaged."""
    reader = _contexts.decompressor.decompressobj()
    try:
        data = reader.decompress(content)
    except (zstandard.ZstdError, TypeError) as error:
        raise ValueError(str(error)) from error
    if not reader.eof:
        raise ValueError("The content is cut short.")
    return data.decode("utf-8", "surrogatepass")
