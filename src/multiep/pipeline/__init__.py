"""The four values that pass between the stages, Request -> Plan -> Payload -> Artifact, and the ways to stage files."""
