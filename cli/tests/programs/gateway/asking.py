"""Three questions, which get a yes, a no, and silence."""

from calls import denied, over_http, ran

ran(over_http("sh", command="deploy at a word"))
denied(over_http("sh", command="deploy never, at a word"))
denied(over_http("sh", command="deploy never, in silence"))
