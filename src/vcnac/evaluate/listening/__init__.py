"""A MUSHRA listening test (ITU-R BS.1534): its stimuli, its server and its analysis."""
