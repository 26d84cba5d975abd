// The layout of a first-generation Livox datagram.
#pragma once

#define HEADER_BYTES 18
#define DATA_TYPE_AT 9
#define EMPTY_SLOT 0xFF
