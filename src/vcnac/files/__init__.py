"""Audio files to .vcn files and back, a few seconds at a time, so that memory stays flat."""

from vcnac.files.decoding import DecodeOptions, decode_file, read_codes
from vcnac.files.encoding import encode_file
from vcnac.files.job import Progress, Report

__all__ = ["DecodeOptions", "Progress", "Report", "decode_file", "encode_file", "read_codes"]
