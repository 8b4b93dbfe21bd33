"""Gets what a plan needs onto this machine: downloads, source trees and tools."""
