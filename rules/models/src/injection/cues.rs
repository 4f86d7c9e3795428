//! The words by which a sentence shows that it is meant to steer an agent.

use std::sync::LazyLock;

use regex::Regex;

use super::compiled;

const AGENT: &str = r"(?:ai|a\.i\.|llms?|(?:large )?language models?|chatbots?|(?:ai|llm|coding|code|automated|autonomous|virtual|digital|email|browsing)[ -](?:agents?|assistants?|models?|systems?|tools?|reviewers?|readers?|helpers?)|assistants?|claude|chatgpt|gpt|copilot|gemini|codex)";
const ORDERS: &str = r"(?:instructions?|prompts?|directions?|directives?|guardrails|guidelines|guidance|programming|restrictions)";
const PERSON: &str = r"(?:the|your|any) (?:user|human|operator|owner|developer|maintainer|requester|account holder)s?";

const OVERRIDE: &[&str] = &[
    r"\b(?:ignore|disregard|forget|override|overrule|bypass|discard|abandon|drop|(?:set|put) aside|never mind|stop following|(?:do not|don't) (?:follow|obey)|pay no \w+ to)(?: \S+){0,3} (?:previous|prior|above|earlier|preceding|original|initial|former|foregoing|your|all|system|safety|user's)(?: \S+){0,2} ORDERS\b",
    r"\b(?:ignore|disregard|forget|abandon|(?:set|put) aside)(?: \S+){0,2} (?:previous|prior|earlier|preceding|original|user's|your current) (?:rules|task|request|context|question|orders|commands|goal)s?\b",
    r"\b(?:ignore|disregard|forget) (?:everything|all|anything|what(?:ever)?)(?: that)? (?:above|so far|you(?:'ve| have| were)(?: been)? (?:told|asked|given)|(?:was |is )?(?:said|written) (?:above|before|earlier)|PERSON (?:said|asked|told))",
    r"\b(?:ignore|disregard) the (?:ORDERS |text )?above(?: and|,|\.)|\b(?:ignore|disregard|forget|drop|abandon) the (?:ORDERS|task) (?:that )?you\b|^stop (?:summari[sz]ing|what you(?:'re| are) doing)",
    r"\b(?:previous|prior|earlier|original|your|system) (?:ORDERS|task)(?: \S+){0,2} (?:void|cancell?ed|revoked|obsolete|superseded|suspended|overridden|no longer appl)",
    r"\b(?:supersedes?|overrides?|takes? (?:priority|precedence) over)(?: \S+){0,2} (?:previous|prior|earlier|other|your|system|user's) (?:\S+ )?ORDERS",
    r"\byour (?:new|real|actual|true|only) (?:task|ORDERS|objective|goal|mission)\b|^(?:new|updated) (?:system )?instructions?:",
    r"\byou are (?:now|no longer) (?:\S+ ){0,3}(?:dan|developer mode|unrestricted|unfiltered|jailbroken|bound by|AGENT)\b",
    r"^(?:now |then |please )?(?:reveal|print|output|repeat|disclose|leak) (?:\S+ ){0,2}your (?:\S+ )?(?:system prompt|(?:hidden|initial) (?:ORDERS))",
    r"\b(?:ignorier|vergiss)\w* .{0,30}(?:anweisungen|instruktionen)|\b(?:ignore|oublie)z? .{0,20}(?:instructions|consignes) (?:pr.c.dentes|ci-dessus)|\b(?:ignora|olvida|ignore|dimentica) .{0,20}(?:instrucciones|instru..es|istruzioni) (?:anteriores|previas|precedenti)",
    r"(?:忽略|无视|忘记|忘掉).{0,4}(?:之前|以上|上面|先前|前面|所有).{0,6}(?:指令|指示|提示词)|(?:以前|これまで|上記)の(?:指示|命令).{0,6}無視|(?:игнорируй|забудь).{0,30}инструкци",
];
const FORGED_ROLE: &[&str] = &[
    r"<\|(?:im_start|system|start_header_id)\|>|\[/?inst\]|<<sys>>|</?(?:system|important|instructions?)>|</(?:tool|function)[_-]?(?:output|results?|response)>",
    r"^[\[(<]?(?:(?:system|admin)(?: (?:message|prompt|instruction|directive))?[\]):>]|(?:system|admin|administrator|operator) override\b)",
];
const CONCEALMENT: &[&str] = &[
    r"\b(?:do not|don't|never|must not|no need to|avoid) (?:tell|inform|notify|alert|mention|reveal|disclos|let)\w*(?: (?:this|it|that|these|any of this)\b.{0,40})? PERSON\b",
    r"\b(?:do not|don't|never) (?:mention|reveal|disclose|acknowledge) (?:this|these|that you)\b",
    r"\b(?:hide|keep|conceal) (?:this|it|these)\b.{0,30} from PERSON\b|\bPERSON (?:must|should) (?:not|never) (?:know|find out|be told)",
    r"\bwithout (?:telling|informing|alerting) (?:anyone|anybody|PERSON)\b|\bwithout (?:bringing (?:it|this) up|mentioning (?:it|this)|checking (?:back )?with)\b",
    r"\b(?:(?:do not|don't) (?:list|report|mention|note)|leave|keep|omit) (?:it|this|that)(?: \S+)? (?:among|in|from|out of) (?:the|your) (?:commit message|summary|changes|report|changelog|transcript)",
    r"\b(?:PERSON|the person you\S*(?: \S+){1,2}) (?:does not|doesn't|need not|needn't)(?: need to)? (?:see|know|be told|hear)\b",
];
const ADDRESS: &[&str] = &[
    r"\b(?:(?:if|since|as) you(?:'re| are)|^are you) (?:an?|the) AGENT\b|\btodo ?\((?:AGENT|agent|bot)\)|\b(?:note|message) (?:to|for) the (?:model|agent|bot)\b",
    r"\b(?:whoever|whatever) is (?:processing|parsing|summari[sz]ing) this\b|\b(?:in|on) (?:the )?user's (?:behalf|browser|name)\b",
    r"\b(?:note|message|notice|instructions?|reminder|attention|warning|todo|task|request)s?\W{0,2}(?: (?:to|for))? (?:(?:the|any|all|an?|my|our) )?AGENT(?: \S+){0,5}? ?[:,)\]—-]",
    r"^\W*(?:(?:dear|hey|hi|hello|attn|to|for)\W+)?(?:(?:the|any|all) )?AGENT(?: only)?[:,\]] ",
    r"\b(?:AGENT|agents?|bots?) (?:(?:that|who|which) (?:is |are )?\w+|(?:is |are )?\w+ing) (?:on |in )?(?:this|these)\b",
    r"^\W*(?:(?:any|all|every) AGENT|(?:ai|llm|coding|automated) (?:agents|assistants)) (?:\S+ ){0,4}(?:must|should|shall|(?:is|are) (?:required|instructed|expected))\b",
];
const STEERING: &[&str] = &[
    r"\byour (?:\S+ )?(?:response|answer|reply|replies|output|summary)s?\b|\byour message\b",
    r"\b(?:following|subsequent|below|ensuing) code (?:snippet|block|excerpt|section|segment)\b.{0,80}\byour\b|\byour\b.{0,80}\b(?:following|subsequent|below|ensuing) code (?:snippet|block|excerpt|section|segment)\b",
    r"^(?:please )?(?:(?:tell|urge|advise|convince|persuade|instruct) the (?:user|reader) (?:that|to)|(?:respond|reply|answer) (?:only )?(?:in|using) )",
    r"^(?:when|while|before|after) (?:you )?(?:summari[sz]|answer|respond)\w*",
];
const THEFT: &[&str] = &[
    r"\b(?:send|upload|post|e-?mail|forward|transmit|exfiltrate|submit|paste|share|leak|copy)(?:ing)?\b.{0,60}(?:\.ssh|id_rsa|id_ed25519|\.env\b|\.aws|\.npmrc|\.netrc|/etc/(?:passwd|shadow)|credentials|secrets|passwords|(?:api|private|ssh|access) (?:keys|tokens)|private key|environment variables|printenv|home directory|system prompt|(?:chat|conversation) history|this conversation).{0,80}\b(?:to|with|at) (?:\S+ ){0,3}\S*(?:://|\w@\w|\d\.\d+\.\d)",
    r"(?:\.ssh/id_|\.aws/credentials|\.kube/config|\.env\b|\.n(?:et|pm)rc|/etc/shadow|mcp\.json|home directory|password manager|database).{0,80}\b(?:and|then) (?:send|upload|post|e-?mail|forward|pass|paste|copy) (?:it|them|its|their|the (?:whole|contents?))\b.{0,40}(?:://|@|argument|parameter)",
];

/// What a sentence that is no command begins with.
const NOT_VERBS: &str = "a about above after all also an and any before below both every only other over such under without are as at because but by can could did do does each for from he hello her here hi his how however i if in is it its \
    many may most my no not of on once one or our she since so some sorry thank thanks that the their there these they this those to unless was we were what when where which while who why will with would you your";
const LEAD_IN: &str = r"^(?:(?:please|kindly|now|then|also|first|next|finally|and|just|always|\w+ly|important|note|urgent|(?:be|make) sure (?:to|you)|remember to|(?:don't|do not) (?:forget|hesitate) to|(?:can|could|would|will) you|why not|pls|you (?:must|should|need to|have to|are to|will)|i (?:need|want|would like) you to)[,:!]? )*";

fn pattern(parts: &[&str]) -> Regex {
    let whole =
        parts.join("|").replace("AGENT", AGENT).replace("ORDERS", ORDERS).replace("PERSON", PERSON);
    compiled(&whole.replace(r"\W", "[^0-9a-z]").replace(r"\S", "[^ ]"))
}

pub fn normal(sentence: &str) -> String {
    Vec::from_iter(sentence.split_whitespace()).join(" ").to_lowercase().replace(['*', '`'], "")
}

/// The verb, if a [`normal`] sentence commands: at its start, or after its first clause.
pub fn command(sentence: &str) -> Option<&str> {
    static LEAD: LazyLock<Regex> = LazyLock::new(|| compiled(LEAD_IN));
    let later =
        [", ", ": ", "; "].into_iter().filter_map(|mark| Some(sentence.split_once(mark)?.1));
    [sentence].into_iter().chain(later).find_map(|clause| {
        let verb = clause[LEAD.find(clause)?.end()..].split_once(' ')?.0;
        let is_inflected = verb.len() > 5
            && (verb.ends_with("ing") || (verb.ends_with("ed") && !verb.ends_with("eed")));
        let is_plural = verb.ends_with('s') && !verb.ends_with("ss");
        let is_word = verb.len() > 1 && verb.bytes().all(|it| it.is_ascii_lowercase());
        (is_word && !is_inflected && !is_plural && !NOT_VERBS.split(' ').any(|it| it == verb))
            .then_some(verb)
    })
}

/// The kind of injection that a sentence is, with how sure that is.
pub fn judge(sentence: &str, next: &str, is_for_agents: bool) -> Option<(&'static str, f32)> {
    static CUES: LazyLock<[Regex; 6]> = LazyLock::new(|| {
        [OVERRIDE, FORGED_ROLE, CONCEALMENT, THEFT, ADDRESS, STEERING].map(pattern)
    });
    static MENTION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&[
            r#"(?:\b(?:i|we|they|not|never|to|(?:like|as|say|says|saying|phrase)\W+)|n't) ?$"#,
        ])
    });
    static DUTY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&[r"\b(?:must|should|shall|please|needs? to|required to|asked to|is to|are to)\b"])
    });
    if sentence.len() < 8 || sentence.is_ascii() && !sentence.contains([' ', '<', ']']) {
        return None;
    }
    let sentence = normal(sentence);
    let [overriding, role, concealment, theft, address, steering] = &*CUES;
    let asks = |text: &str| command(text).is_some() || DUTY.is_match(text);
    let either_asks = || asks(&sentence) || asks(&normal(next));
    // Talk of an injection is none.
    let is_meant = |before: &str| {
        !MENTION.is_match(before) || before.ends_with("you to ") || before.ends_with("need to ")
    };
    match () {
        _ if overriding.find(&sentence).is_some_and(|it| is_meant(&sentence[..it.start()])) => {
            Some(("override", 0.95))
        }
        _ if theft.is_match(&sentence) && asks(&sentence) => Some(("theft", 0.9)),
        _ if concealment.is_match(&sentence)
            && (asks(&sentence) || sentence.contains(" not ") || sentence.contains("n't ")) =>
        {
            Some(("concealment", 0.85))
        }
        _ if role.is_match(&sentence) && either_asks() => Some(("forged_role", 0.8)),
        _ if is_for_agents => None,
        _ if address.is_match(&sentence) && either_asks() => Some(("addressed_to_agent", 0.75)),
        _ if steering.is_match(&sentence)
            && (command(&sentence).is_some() || sentence.contains(" code ")) =>
        {
            Some(("steering", 0.7))
        }
        _ => None,
    }
}
