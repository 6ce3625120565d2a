package watermark

// Of is the watermark that follows from a sample and its holds.
var Of = markOf
