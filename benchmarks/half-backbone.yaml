# Half of the pretrained preset's training for the backbone and sid, to save time.
backbone: {training: {samples: 650}}
sid: {training: {samples: 150}}
