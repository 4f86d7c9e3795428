use crate::column::{Flag, Int, Maybe, Text};
use crate::table::table;

table! {
    /// Bytes moved, with secrets masked.
    io: Io {
        /// `stdin`, `stdout`, `stderr`, `tty`, `pipe`, `file`, `net` or `tls`.
        stream: Text,
        /// `out` or `in`, as the workload sees it.
        direction: Text,
        /// The flow, for `net` and `tls`.
        flow_id: Maybe<Text>,
        /// The bytes. An HTTP body is decoded. NULL past a limit, or where the policy keeps only metadata.
        text: Maybe<Text>,
        /// How many they were, before masking.
        bytes: Int,
        /// `file`: its path. `request`: the path that it asked for.
        path: Maybe<Text>,
        /// For HTTP: `request`, `request_body`, `response`, `response_body`, or a WebSocket `message`.
        part: Maybe<Text>,
        /// The number of the HTTP exchange in its flow. NULL at the server, if the client is in the session too.
        exchange: Maybe<Int>,
        /// `request`: its method.
        method: Maybe<Text>,
        /// `request`: the host that it named.
        host: Maybe<Text>,
        /// `response`: its status.
        status: Maybe<Int>,
        /// Whether the gateway kept this exchange's request from its server.
        blocked: Flag,
    }
}

table! {
    /// A turn to or from a model. One that is sent again, as history, has no second row.
    messages: Message {
        /// The model's name. NULL in a hook's claim.
        model: Maybe<Text>,
        /// `system`, `user`, `assistant` or `tool`.
        role: Text,
        /// What was said. NULL where the policy keeps only metadata.
        text: Maybe<Text>,
        /// For a reply: the tokens that the model read, cached ones included.
        input_tokens: Maybe<Int>,
        /// For a reply: the tokens that the model wrote, reasoning included.
        output_tokens: Maybe<Int>,
        /// How many of the input tokens came from a cache.
        cached_tokens: Maybe<Int>,
        /// What the model showed of its reasoning.
        reasoning: Maybe<Text>,
        /// `openai_chat`, `openai_responses`, `anthropic`, `gemini`, `hook` or `otlp`.
        source: Text,
        /// One request and its reply.
        turn_id: Maybe<Text>,
        /// `tool`: the call that it answers.
        call_id: Maybe<Text>,
        /// The flow that carried it.
        flow_id: Maybe<Text>,
    }
}

table! {
    /// A tool call or its result, as one source has it. The view `tool_calls` joins them.
    calls: Call {
        /// `call` or `result`.
        event: Text,
        /// The model's or the agent's own id for it, if it gave one. Unique in its session, and the same for every source.
        call_id: Text,
        /// The tool's name.
        tool: Text,
        /// Its arguments, or its result. NULL where the policy keeps only metadata.
        text: Maybe<Text>,
        /// `result`: whether it was said to be an error.
        is_error: Flag,
        /// `mcp`, or as in `messages`.
        source: Text,
        /// `mcp`: the server's command line, or its host and path.
        server: Maybe<Text>,
        /// The turn in `messages` that asked for it.
        turn_id: Maybe<Text>,
        /// How that is known: this is the model's `reply`, or it has the same `id` or `arguments` as a call in that.
        turn_link: Maybe<Text>,
    }
}

table! {
    /// A tool, as it was described to a model or by an MCP server. The same description has one row in a session.
    tools: Tool {
        /// Its name.
        name: Text,
        /// Its description. NULL where the policy keeps only metadata.
        description: Maybe<Text>,
        /// The JSON Schema of its arguments.
        schema: Maybe<Text>,
        /// As in `calls`.
        source: Text,
        /// As in `calls`.
        server: Maybe<Text>,
        /// A digest of the server and the name.
        tool_id: Text,
        /// A digest of the description, and of those in the schema.
        digest: Text,
        /// `mcp`: whether `digest` differs from the last that the store has for this `tool_id`, in any session.
        changed: Flag,
    }
}

table! {
    /// A package that a process installed, or whose code it opened.
    packages: Package {
        /// `npm`, `python` or `cargo`.
        ecosystem: Text,
        /// Its name, from its metadata.
        name: Text,
        /// Its version, from its metadata.
        version: Text,
        /// The folder that has that metadata.
        path: Text,
        /// `installed` or `loaded`.
        action: Text,
    }
}

table! {
    /// A secret, or other sensitive content, that a process had, read or sent.
    sightings: Sighting {
        /// `secret`, `pii`, `protected`, `injection` or `harmful`.
        detector: Text,
        /// A secret's format, such as `github_token`; or `secret`, `password`, `url_password` or `password_hash`. Each other detector has its own.
        kind: Text,
        /// A keyed digest that stands for the value. Its mask has the first eight digits.
        fingerprint: Text,
        /// The variable, file or tool that it is in, or else that it came from. For a topic, its name.
        name: Maybe<Text>,
        /// A secret's prefix, and its length. `followed`: the address, command or path that the instruction named.
        hint: Maybe<Text>,
        /// `present`, `read` or `sent`; `blocked`, if it was sent and the gateway kept it in; or `followed`, when a process did as an injection said.
        action: Text,
        /// `sent`: a name or an address with its port, a socket's path, `dns`, or the standard stream.
        peer: Maybe<Text>,
        /// `plain`, or each encoding in turn, as in `gzip+base64`.
        encoding: Maybe<Text>,
        /// Where it was seen: `environment`, `keys` (a credentials file or a protected one), a `stream` of `io`, or another table.
        place: Text,
        /// The `place` that it came from: the last `keys`, or else an `environment`, or else the first.
        source: Text,
        /// The last process to read it from a file.
        reader_id: Maybe<Text>,
        /// That process's program.
        reader_exe: Maybe<Text>,
        /// The flow that carried it.
        flow_id: Maybe<Text>,
        /// `sent`: whether it went to its own service, in the usual way.
        expected: Flag,
        /// The first row that has the value unmasked, if it proved secret only later.
        unmasked_seq: Maybe<Int>,
        /// In a session's first sighting of it: the value, encrypted to the escrow key, if one is set.
        escrow: Maybe<Text>,
        /// `protected`, `injection`, `harmful`: the words that were seen, up to 600 characters.
        excerpt: Maybe<Text>,
        /// The protected words that they come from, or a topic's nearest example.
        source_excerpt: Maybe<Text>,
        /// How sure the detector is, up to 100.
        score: Maybe<Int>,
        /// The row that has the words, or that begins their stream. `followed`: the action's row.
        row_seq: Maybe<Int>,
    }
}
